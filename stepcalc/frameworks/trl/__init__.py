"""What TRL's trainers do with their configs. This does not import TRL."""

from stepcalc.frameworks.trl._config import FRAMEWORK as FRAMEWORK
from stepcalc.frameworks.trl._plan import plan, resume

__all__ = ["plan", "resume"]
