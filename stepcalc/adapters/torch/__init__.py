"""Follow a plan in PyTorch: its learning rates, its batches, or all of it in one loop."""

from stepcalc.adapters._rank_batches import MicroBatch
from stepcalc.adapters.torch.loop import Loop
from stepcalc.adapters.torch.sampler import PlanSampler
from stepcalc.adapters.torch.scheduler import PlanLR
from stepcalc.adapters.torch.scheduler_checks import check_scheduler

__all__ = ["Loop", "MicroBatch", "PlanLR", "PlanSampler", "check_scheduler"]
