"""From values to answers: counters, events, rates, resumes, device calls and checks."""
