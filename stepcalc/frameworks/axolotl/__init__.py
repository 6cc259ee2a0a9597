"""What axolotl does with its config. This does not import axolotl."""

from stepcalc.frameworks.axolotl._api import plan, resume
from stepcalc.frameworks.axolotl._config import FRAMEWORK as FRAMEWORK

__all__ = ["plan", "resume"]
