"""What LLaMA-Factory does with a config. Files and commands reach it; it has no public call."""

from stepcalc.frameworks._llamafactory._config import FRAMEWORK as FRAMEWORK
