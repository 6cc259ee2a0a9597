"""The batches of one epoch. A batch is a list of sample numbers, over all replicas."""

from tests.helpers.simulator.rows import ROWS, kind

PADDING = None
STREAM_SAMPLE = -1  # a stream's samples have no numbers


def has_epochs(data):
    return data.samples is not None or data.epoch is not None


def size_in_data_unit(data):
    return data.samples.value if kind(data.samples) == "Amount" else data.samples


def dataset_size(data, batch):
    if kind(data.samples) == "Amount":
        return data.samples.value // batch.sequence_length
    return data.samples


def first_unread_sample(data, batch, rows):
    """A dataset in tokens ends with as many of this batch's sequences as its unread tokens fill."""
    row = rows[-1]
    if kind(data.samples) != "Amount":
        return row["next_sample"]
    tokens_read = row["tokens"] - rows[row["batches"] - row["batch_in_epoch"]]["tokens"]
    unread_sequences = (data.samples.value - tokens_read) // batch.sequence_length
    return dataset_size(data, batch) - max(0, unread_sequences)


def rest_of_epoch(data, batch, rows, last_tick=ROWS):
    """The batches from the last of `rows` to the epoch's end, or past `last_tick` if none comes."""
    row = rows[-1]
    if data.samples:
        return dataset_batches(data, batch, first_sample=first_unread_sample(data, batch, rows))
    if data.epoch:
        epoch_start = rows[row["batches"] - row["batch_in_epoch"]]
        done = row[data.epoch.unit] - epoch_start[data.epoch.unit]
        count = _batches_left_in_nominal_epoch(data, batch, done)
    else:
        count = last_tick + 1
    samples = [STREAM_SAMPLE for _ in range(batch.micro * batch.replicas)]
    return [samples for _ in range(count)]


def dataset_batches(data, batch, first_sample):
    """The batches that a dataset's samples make, from `first_sample` on."""
    order = list(range(first_sample, dataset_size(data, batch)))
    while len(order) % batch.replicas:
        if data.shards == "pad":
            order.append(PADDING)
        else:
            order.pop()

    size = batch.micro * batch.replicas
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    if batches and len(batches[-1]) < size:
        if data.last_batch == "drop":
            batches.pop()
        elif data.last_batch == "fill":
            while len(batches[-1]) < size:
                batches[-1].append(PADDING)

    if data.leftover == "drop":
        while len(batches) % batch.accumulation:
            batches.pop()
    return batches


def _batches_left_in_nominal_epoch(data, batch, done):
    """An epoch in batches is exact. In any other unit, it is rounded up to whole updates."""
    samples_per_update = batch.micro * batch.replicas * batch.accumulation
    per_update = {
        "updates": 1,
        "samples": samples_per_update,
        "tokens": samples_per_update * (batch.sequence_length or 0),
    }
    count = 0
    while done < data.epoch.value:
        if data.epoch.unit == "batches":
            done += 1
            count += 1
        else:
            done += per_update[data.epoch.unit]
            count += batch.accumulation
    if data.leftover == "drop":
        count -= count % batch.accumulation
    return count
