"""The peers in PyTorch: the paper's network and `compact`, as its users would write them."""

import time
from typing import Any

from contestants import Job, digits
from race import warmed_up


def step(name: str, batch: int, precision: str, compiles: bool = False) -> Job:
    """A training step of "mnist" or "compact", on a batch that stays on the device."""
    import torch
    from torch import nn

    device = "cuda" if torch.cuda.is_available() else "cpu"

    def stage(inputs: int, filters: int) -> list[nn.Module]:
        first, second = (nn.Conv2d(n, filters, 3, padding=1, bias=False) for n in (inputs, filters))
        pooled = [first, nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(filters), nn.ReLU()]
        return [*pooled, second, nn.BatchNorm2d(filters), nn.ReLU()]

    def squash(s: Any) -> Any:
        squared = (s * s).sum(-1, keepdim=True)
        return squared / (1 + squared) * s / torch.sqrt(squared + 1e-9)

    if name == "compact":
        stem = [*stage(1, 32), *stage(32, 64), *stage(64, 128), nn.Conv2d(128, 96, 2)]
        inputs, (first, second), weight = 108, (128, 128), 0.01
    else:
        stem = [nn.Conv2d(1, 256, 9), nn.ReLU(), nn.Conv2d(256, 256, 9, 2)]
        inputs, (first, second), weight = 1152, (512, 1024), 0.0005
    hidden = [nn.Linear(160, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU()]
    features = nn.Sequential(*stem).to(device)
    decoder = nn.Sequential(*hidden, nn.Linear(second, 784), nn.Sigmoid()).to(device)
    w = nn.Parameter(0.05 * torch.randn(10, inputs, 16, 8, device=device))
    optimizer = torch.optim.AdamW([*features.parameters(), w, *decoder.parameters()])
    pixels, labels = (torch.from_numpy(each).to(device) for each in digits(batch))
    x, y = pixels.permute(0, 3, 1, 2), nn.functional.one_hot(labels.long(), 10).float()

    def loss(x: Any, y: Any) -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=precision != "float32"):
            u = features(x).permute(0, 2, 3, 1).reshape(batch, -1, 8)
        u_hat = torch.einsum("jiDd,bid->bjiD", w, squash(u.float()))  # Ours routes in float32 too.
        b = torch.zeros_like(u_hat[..., 0])
        for iteration in range(3):
            v = squash(torch.einsum("bji,bjiD->bjD", b.softmax(1), u_hat))
            if iteration < 2:
                b = b + torch.einsum("bjD,bjiD->bji", v, u_hat)
        lengths = v.norm(dim=-1)
        margin = y * (0.9 - lengths).relu() ** 2 + 0.5 * (1 - y) * (lengths - 0.1).relu() ** 2
        with torch.autocast(device, torch.bfloat16, enabled=precision != "float32"):
            drawn = decoder((v * y[..., None]).flatten(1))
        return (margin.sum() + weight * ((drawn.float() - x.flatten(1)) ** 2).sum()) / batch

    forward = torch.compile(loss) if compiles else loss

    def job() -> float:
        count, start = 100 if device == "cuda" else 1, time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            (last := forward(x, y)).backward()
            optimizer.step()
        last.item()  # It waits for the device.
        return (time.perf_counter() - start) / count

    return warmed_up(job)
