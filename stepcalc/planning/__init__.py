"""From values to answers. This folder has what every plan is made of, whoever described the run."""
