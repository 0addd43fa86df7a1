"""The paper's data: the bundled digits, MultiMNIST, and digits that are distorted as in affNIST."""
