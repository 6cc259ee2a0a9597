"""Follow a plan in torch: its rates, its batches, or the whole of it in one loop."""

from stepcalc.adapters.torch.loop import Loop
from stepcalc.adapters.torch.sampler import PlanSampler
from stepcalc.adapters.torch.scheduler import PlanLR

__all__ = ["Loop", "PlanLR", "PlanSampler"]
