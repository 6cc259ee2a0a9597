"""A naive run, one batch at a time, that shares no code with the library.

It reads the fields of a Run and follows docs/concepts.md with plain loops.
"""

import math
from fractions import Fraction

ROWS = 700  # batches that are simulated, well past the end of any small run


class TooFar(Exception):
    """An amount lies beyond the simulated batches."""


def kind(value):
    return type(value).__name__


def phase_list(batch):
    """(value, unit, is a share, micro, replicas, accumulation, sequence length) for each phase."""

    def row(value, start, each, accumulation):
        unit, share = (start.unit, start.share) if start else ("batches", False)
        return (
            value,
            unit,
            share,
            each.micro,
            each.replicas,
            accumulation,
            each.sequence_length or 0,
        )

    if kind(batch) == "Batch":
        return [row(0, None, batch, batch.accumulation)]
    if kind(batch) != "Ramp":
        return [row(start.value, start, each, each.accumulation) for start, each in batch.items()]
    width = batch.final.micro * batch.final.replicas
    sizes = list(range(batch.start, width * batch.final.accumulation + 1, batch.step))
    levels = max(1, len(sizes) - 1)
    return [
        row(batch.over.value * Fraction(i, levels), batch.over, batch.final, size // width)
        for i, size in enumerate(sizes)
    ]


def deal(data, unread, micro, replicas, accumulation):
    """The batches that the unread samples make: lists of sample numbers, with None for padding."""
    order = list(unread)
    while len(order) % replicas:
        order = [*order, None] if data.shards == "pad" else order[:-1]
    width = micro * replicas
    batches = [order[i : i + width] for i in range(0, len(order), width)]
    if batches and len(batches[-1]) < width and data.last_batch != "keep":
        short = batches.pop()
        batches += [short + [None] * (width - len(short))] * (data.last_batch == "fill")
    while data.leftover == "drop" and len(batches) % accumulation:
        batches.pop()
    return batches


def deal_nominal(data, done, micro, replicas, accumulation, length):
    """The batches left in a nominal epoch, of which `done` has passed."""
    per_update = {
        "updates": 1,
        "samples": micro * replicas * accumulation,
        "tokens": micro * replicas * accumulation * length,
    }
    count = 0
    while done < data.epoch.value:
        done += per_update.get(data.epoch.unit, 1)
        count += 1 if data.epoch.unit == "batches" else accumulation
    if data.leftover == "drop":
        count -= count % accumulation
    return [[None] * micro * replicas] * count


def read_data(run, steps_to_updates=None):
    """A row of counters for each tick, as if the run never ended."""
    data, waiting = run.data, []
    for value, unit, share, *shape in phase_list(run.batch):
        if share:
            value, unit = value * run.length.value, run.length.unit
        if unit.endswith("steps") and value:
            value, unit = steps_to_updates(unit, value), "updates"
        waiting.append((value, unit if value else "batches", shape))
    row = {
        "batches": 0,
        "updates": 0,
        "samples": 0,
        "tokens": 0,
        "epoch": 0,
        "update": True,
        "read": [],
    }
    rows, opened, queue, window, shape = [row], row, [], 0, None

    def refill():
        if data.samples:
            return deal(data, range(row["samples"] - opened["samples"], data.samples), *shape[:3])
        if data.epoch:
            return deal_nominal(data, row[data.epoch.unit] - opened[data.epoch.unit], *shape)
        return [[None] * shape[0] * shape[1]] * ROWS

    def reached(value, unit):
        """The first tick that has reached the amount, if the batch stays as it is."""
        if unit != "epochs":
            return next((each["batches"] for each in rows if each[unit] >= value), None)
        start = next((each["batches"] for each in rows if each["epoch"] >= math.floor(value)), None)
        if start is None or value == math.floor(value):
            return start
        end = next(
            (each["batches"] for each in rows if each["epoch"] > value), row["batches"] + len(queue)
        )
        tick = start + math.ceil((value - math.floor(value)) * (end - start))
        return tick if tick <= row["batches"] else None

    while len(rows) <= ROWS:
        due = (
            [(reached(*each[:2]), each[0], i) for i, each in enumerate(waiting)]
            if row["update"]
            else []
        )
        due = [each for each in due if each[0] is not None and (shape or not each[1])]
        if due:
            shape = waiting[max(due)[2]][2]
            waiting = [
                each for i, each in enumerate(waiting) if i not in [entry[2] for entry in due]
            ]
            queue = refill()
            if not queue:  # nothing is left of the epoch under the new batch
                row["epoch"] += 1
                opened = row
                queue = refill()
            continue
        batch, window = queue.pop(0), window + 1
        ended = not queue
        update = window == shape[2] or (ended and data.leftover == "flush")
        window *= not update
        row = {
            "batches": row["batches"] + 1,
            "updates": row["updates"] + update,
            "samples": row["samples"] + len(batch),
            "tokens": row["tokens"] + len(batch) * shape[3],
            "epoch": row["epoch"] + bool(ended and (data.samples or data.epoch)),
            "update": update,
            "read": batch,
        }
        rows.append(row)
        if ended:
            opened = row
            queue = refill()
    ends = [0] + [t for t in range(1, len(rows)) if rows[t]["epoch"] > rows[t - 1]["epoch"]]
    for t, each in enumerate(rows):
        start, end = [*ends, ROWS + len(queue)][each["epoch"] : each["epoch"] + 2]
        each.update(
            batch_in_epoch=t - start, epochs=each["epoch"] + Fraction(t - start, end - start)
        )
    return rows


class Counters:
    """The rows of a run that ends at tick `end`, with the optimizers' steps added."""

    def __init__(self, run, rows, end, flush):
        self.run, self.end, self.regular, self.flush = run, end, rows, flush
        self.rows = rows = [dict(row) for row in rows]
        if flush and not rows[end]["update"]:
            later = end
            while not rows[later]["update"]:
                rows[later]["updates"] += 1
                later += 1
            rows[end]["update"], rows[later]["update"] = True, False
        names, rule = [optimizer.name for optimizer in run.optimizers], run.global_step
        self.counted = (
            {"updates": [], "all": names, "last": names[-1:]}[rule]
            if isinstance(rule, str)
            else list(rule)
        )
        self.stepping = {}
        for optimizer in run.optimizers:
            ticks = {self.later_update(max(1, tick)) for tick in self.fires(optimizer.every)}
            self.stepping[optimizer.name], total = ticks, 0
            for t, row in enumerate(rows):
                total += optimizer.repeats * (t in ticks)
                row[f"{optimizer.name} steps"] = total
        for row in rows:
            row["steps"] = (
                sum(row[f"{name} steps"] for name in self.counted)
                if self.counted
                else row["updates"]
            )

    def later_update(self, tick):
        while tick <= ROWS and not self.rows[tick]["update"]:
            tick += 1
        return tick

    def reach(self, unit, value, low=0):
        return next((t for t in range(low, ROWS + 1) if self.rows[t][unit] >= value), ROWS + 1)

    def tick(self, unit, value, low=0):
        tick = self.reach(unit, value, low)
        return tick if unit == "batches" else self.later_update(tick)

    def size(self, amount, low=0, high=None):
        unit = "updates" if amount.unit == "run" else amount.unit
        whole = self.rows[self.end if high is None else high][unit] - self.rows[low][unit]
        return unit, amount.value * (whole if amount.share else 1)

    def when(self, amount, low=0, high=None):
        unit, size = self.size(amount, low, high)
        return self.tick(unit, self.rows[low][unit] + size, low)

    def fires(self, cadence):
        ticks = set()
        for rule in cadence.rules:
            if kind(rule) == "At":
                ticks |= {self.when(amount) for amount in rule.amounts}
            elif kind(rule) == "Doubling":
                unit, most = self.size(rule.until)
                ticks |= {self.tick(unit, 2**k) for k in range(20) if 2**k <= most}
            elif rule.per == "run":
                ticks |= set(self.marks(rule, 0, self.end, ROWS))
            else:
                ticks |= self.each_epoch(rule)
        return {tick for tick in ticks if tick <= ROWS}

    def each_epoch(self, rule):
        def outer(amount):
            return amount and amount.unit == "epochs" and not amount.share and amount.value >= 1

        start, until = getattr(rule, "start", None), getattr(rule, "until", None)
        first, last = (
            self.when(start) if outer(start) else 0,
            self.when(until) if outer(until) else ROWS,
        )
        ends = [t for t, row in enumerate(self.rows) if not row["batch_in_epoch"]]
        ticks = set()
        for low, high in zip(ends, ends[1:]):
            if (
                self.flush and low >= self.end > 0
            ):  # the run's last update belongs to no later epoch
                break
            own = self.marks(
                rule,
                low,
                high,
                high,
                None if outer(start) else start,
                None if outer(until) else until,
            )
            ticks |= {
                tick for tick in own if not 0 < self.end == low == tick
            }  # no epoch starts at the run's end
        return {tick for tick in ticks if first <= tick <= last}

    def marks(self, rule, low, high, stop, start=..., until=...):
        if kind(rule) == "Times":
            rows = self.rows if high <= self.end else self.regular
            before, count = rows[low]["updates"], rows[high]["updates"] - rows[low]["updates"]
            for k in range(1, rule.n + 1 if count else 0):
                yield self.tick("updates", before + math.ceil(Fraction(k * count, rule.n)))
            return
        start, until = rule.start if start is ... else start, rule.until if until is ... else until
        unit, step = self.size(rule.amount, low, high)
        zero = type(rule.amount)(0, rule.amount.unit, share=rule.amount.share)
        start, until = (zero if each and not each.value else each for each in (start, until))

        def alike(amount):
            return self.size(amount, low, high)[0] == unit and amount.share == rule.amount.share

        def resolved(tick):
            return tick if unit == "batches" else self.later_update(tick)

        tick, mark, base = low, self.rows[low][unit] + step, self.rows[low][unit]
        if start and alike(start):
            mark = base + self.size(start, low, high)[1]
        elif start:
            tick = resolved(self.when(start, low, high))
            mark = self.rows[min(tick, ROWS)][unit]
        most = base + self.size(until, low, high)[1] if until and alike(until) else math.inf
        last = self.when(until, low, high) if until and not alike(until) else ROWS
        while step and mark <= most and tick <= stop:
            tick = self.reach(unit, mark, tick)
            if tick <= stop and resolved(tick) <= last:
                yield resolved(tick)
            mark += step


class Simulation:
    """`positions` has the counters at each tick, `timeline` the events, and `rates[name]` the rate in force at each."""

    def __init__(self, run):
        self.run = run
        rows = read_data(run, self.steps_to_updates)
        self.end = end = self.find_end(rows)
        self.near, self.far = (
            Counters(run, rows, end, flush=True),
            Counters(run, rows, end, flush=False),
        )
        self.rows = self.near.rows[: end + 1]
        names = [optimizer.name for optimizer in run.optimizers]
        fields = ("batches", "updates", "steps", "samples", "tokens", "epoch", "batch_in_epoch")
        self.positions = [
            (*(row[field] for field in fields), {name: row[f"{name} steps"] for name in names})
            for row in self.rows
        ]
        self.fired, self.rates = {}, {}
        for optimizer in run.optimizers:
            self.schedule(optimizer)
        self.fired = dict(sorted(self.fired.items(), key=lambda item: item[0].startswith("swa")))
        self.fired["epoch_end"] = {t for t in range(1, end + 1) if not rows[t]["batch_in_epoch"]}
        self.fired.update({name: self.near.fires(cadence) for name, cadence in run.events.items()})
        self.timeline = list(self.events())

    def steps_to_updates(self, unit, value):
        if unit == "steps" and self.run.global_step == "updates":
            return value
        rows = [{"updates": t, "update": True} for t in range(ROWS + 1)]
        return Counters(self.run, rows, ROWS, flush=False).reach(unit, value)

    def find_end(self, rows):
        length, up = self.run.length, self.run.rounding == "up"
        if length.unit == "batches":
            return math.ceil(length.value) if up else math.floor(length.value)
        counters, end = Counters(self.run, rows, ROWS, flush=False), 0
        if length.unit == "epochs" and length.value == int(length.value):
            return counters.reach("epochs", length.value)
        for t, row in enumerate(counters.rows):
            if row["update"]:
                if row[length.unit] >= length.value:
                    return t if up or row[length.unit] == length.value else end
                end = t
        raise TooFar

    def events(self):
        counts, step = {}, 0

        def event(name, tick, label=None):
            counts[name] = counts.get(name, 0) + 1
            return name, tick, counts[name] if label is None else label, counts[name] - 1

        for t, row in enumerate(self.rows):
            step += t > 0 and row["update"] and not self.near.counted
            for optimizer in self.run.optimizers:
                for _ in range(optimizer.repeats * (t in self.near.stepping[optimizer.name])):
                    step += optimizer.name in self.near.counted
                    yield event(f"optimizer/{optimizer.name}", t, step)
            for name, ticks in self.fired.items():
                if t in ticks:
                    yield event(name, t, None if "scheduler" in name else step)

    def schedule(self, optimizer):
        name, swa, near = optimizer.name, optimizer.swa, self.near
        start = near.when(swa.start) if swa else ROWS + 1

        def stepping(lr):
            return near.fires(lr.every) if lr.every else near.stepping[name]

        def follow(lr, origin, ticks):
            if kind(lr) != "Scheduler":
                return [lr] * (self.end + 1 - origin)
            axis, value = self.curve(lr.curve, f"{name} steps", origin)
            held, rates = origin, []
            for t in range(origin, self.end + 1):
                held = t if t in ticks else held
                rates.append(value(near.rows[held][axis]))
            return rates

        own = set()
        if kind(optimizer.lr) == "Scheduler":
            own = self.fired[f"scheduler/{name}"] = {
                t for t in stepping(optimizer.lr) if t <= start
            }
        if optimizer.lr is not None:
            self.rates[name] = follow(optimizer.lr, 0, own)
        if not swa:
            return
        averages = set()
        unit, step = near.size(swa.every)
        if start <= self.end and step:
            mark = near.rows[start][unit]
            mark = math.floor(mark) if unit == "epochs" and step == int(step) else mark
            while (tick := near.tick(unit, mark := mark + step)) <= self.end:
                averages.add(tick)
        steps = (
            {t for t in stepping(swa.lr) if t > start} if kind(swa.lr) == "Scheduler" else averages
        )
        self.fired.update(swa_scheduler=steps, swa_average=averages)
        self.fired["swa_batch_norm"] = {self.end} if swa.batch_norm and averages else set()
        if start <= self.end and name in self.rates:
            rates = self.rates[name]
            rates[start:] = (
                follow(swa.lr, start, steps)
                if kind(swa.lr) == "Scheduler"
                else self.anneal(swa, rates[start], start, steps)
            )

    def anneal(self, swa, rate, start, steps):
        unit, rates, held, count = self.near.size(swa.anneal)[0], [], start, 0
        alike = (swa.anneal.unit, swa.anneal.share) == (swa.every.unit, swa.every.share)
        zero = self.rows[start][unit]
        width = (
            Fraction(swa.anneal.value, swa.every.value)
            if alike
            else self.after(swa.anneal, unit, start, zero) - zero
        )
        for t in range(start, self.end + 1):
            held, count = (t, count + 1) if t in steps else (held, count)
            p = min(1, (count if alike else self.rows[held][unit] - zero) / width) if width else 1
            rates.append(swa.lr + (rate - swa.lr) * FALLS[swa.shape](p))
        return rates

    def counters_for(self, unit, value):
        return self.near if self.rows[-1][unit] >= value else self.far

    def convert(self, unit, value, axis):
        counters = self.counters_for(unit, value)
        tick = counters.tick(unit, value)
        if tick > ROWS - 100:
            raise TooFar
        return tick, counters.rows[tick][axis]

    def after(self, amount, axis, origin, zero):
        """The axis's reading when the amount has passed since tick `origin`, where it read `zero`."""
        unit, size = self.near.size(amount, min(origin, self.end))
        if amount.share and amount.value == 1:
            return max(zero, self.rows[-1][axis])
        if unit == axis and not amount.share:
            return zero + size
        rows = self.near.rows if origin <= self.end else self.far.rows
        return max(zero, self.convert(unit, rows[origin][unit] + size, axis)[1]) if size else zero

    def curve(self, curve, default, origin):
        """The unit that a curve runs on, and its rate as a function of that unit's reading."""
        parts = curve.settings.get("curves", [curve])
        named = [part.settings["on"] for part in parts if "on" in part.settings]
        repeating = [
            part.settings[key]
            for part in parts
            for key in ("every", "period")
            if key in part.settings
        ]
        axis = next(iter(named + [each.unit for each in repeating if not each.share]), default)
        zero, pieces = self.rows[origin][axis], []
        for part in parts:
            value, end = self.single(part.kind, part.settings, axis, origin, zero)
            pieces.append((zero, value))
            if part is not parts[-1] or len(pieces) < len(parts):
                origin, zero = max(origin, self.convert(axis, end, axis)[0]), end
        return axis, lambda x: next(value for begin, value in reversed(pieces) if x >= begin)(x)

    def single(self, kind, given, axis, origin, zero):
        def after(key, default=None):
            return self.after(given[key], axis, origin, zero) if key in given else default

        peak, floor, warm = given["peak"], given.get("floor", 0), after("warmup", zero)
        endless = kind in ("constant", "inverse_sqrt", "step_decay", "cyclic")
        end = after("until", math.inf if endless else max(zero, self.rows[-1][axis]))
        width = next(
            (after(key) - zero for key in ("timescale", "every", "period") if key in given), 0
        )
        begin, last = warm, end
        if kind == "warmup_stable_decay":
            unit, size = self.near.size(given["decay"], min(origin, self.end))
            if unit == axis and not given["decay"].share:
                begin = max(warm, end - size)
            else:
                begin = max(
                    warm,
                    self.convert(unit, max(0, self.convert(axis, end, unit)[1] - size), axis)[1],
                )
        if kind == "one_cycle":
            one = axis not in ("epochs", "samples", "tokens")
            begin = warm = max(zero, zero + given["rise"] * (end - zero) - one)
            last = end - one

        def value(x):
            if x < warm and kind == "one_cycle":
                return given["start"] + (peak - given["start"]) * FALLS[given["shape"]](
                    1 - Fraction(x - zero, warm - zero)
                )
            if x < warm:
                return (
                    value(warm) * (x - zero) / (warm - zero)
                    if kind == "cyclic"
                    else peak * (x - zero) / (warm - zero)
                )
            if endless:
                return endless_value(kind, given, min(x, max(warm, end)), zero, warm, width)
            if x < begin:
                return peak
            if x >= last:
                return floor
            p = Fraction(x - begin, last - begin) * given.get("cycles", 1) % 1
            height = (
                float(1 - p) ** given["power"]
                if kind == "polynomial"
                else FALLS[given.get("shape", kind)](p)
            )
            return floor + (peak - floor) * height

        return value, end


FALLS = {
    "linear": lambda p: float(1 - p),
    "cosine": lambda p: (1 + math.cos(math.pi * p)) / 2,
    "sqrt": lambda p: 1 - math.sqrt(p),
}


def endless_value(kind, given, x, zero, warm, width):
    peak = given["peak"]
    if not width:
        return peak
    if kind == "inverse_sqrt":
        return peak / math.sqrt(1 + (x - warm) / width)
    if kind == "step_decay":
        return peak * given["factor"] ** ((x - zero) // width)
    p, rise = Fraction(x - warm, width) % 1, given["rise"]
    return given["floor"] + (peak - given["floor"]) * float(
        p / rise if p < rise else (1 - p) / (1 - rise)
    )
