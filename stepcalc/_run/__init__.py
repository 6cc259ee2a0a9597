"""From a Run to its Plan, and from there to a resume. Start reading at resolved.py.

resolved.py         The pipeline. Its stages, in order:
  length.py           what the run aims for, and then the tick at which it ends
  batch_schedule.py   the batch sizes (placement.py starts each; batches.py and phases.py count)
  optimizer_steps.py  when each optimizer steps, and global_step
  lr_schedule.py      learning rates and SWA (lr_curves.py turns a curve into numbers)
  user_events.py      the events that the user named

triggers.py         The ticks at which a cadence fires, for the last three stages. It builds on
                    thresholds.py, cadence_state.py, crossings.py and per_epoch.py.

planner.py          sc.plan, with explain.py, checks.py, lr_checks.py and fixes.py
resume.py           sc.resume, with done_events.py and resume_checks.py
"""
