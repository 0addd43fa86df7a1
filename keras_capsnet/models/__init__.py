"""The capsule network and its parts."""
