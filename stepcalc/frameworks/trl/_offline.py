"""SFT, DPO, KTO and Reward: the Trainer's loop, on a dataset that they prepare first."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from stepcalc.frameworks.kit import Fix, Row, build_finding, checks
from stepcalc.frameworks.transformers._arguments import BATCH, SAMPLING, argument_error
from stepcalc.frameworks.transformers._checks import check_plan
from stepcalc.frameworks.transformers._explain import table_rows
from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.frameworks.trl._arguments import DATASET_OPTIONS, NO_LIMIT, SKIP_PREPARATION
from stepcalc.frameworks.trl._dataset import LongRows, is_packed, skips_preparation
from stepcalc.frameworks.trl._launch import TrlLaunch
from stepcalc.frameworks.trl._versions import TrlBehavior
from stepcalc.planning.findings import Finding
from stepcalc.planning.plan import Plan
from stepcalc.tables import pluralize

_KTO_LOSS_WITHOUT_KL = "apo_zero_unpaired"


@attrs.frozen(kw_only=True, repr=False)
class OfflineLaunch(TrlLaunch):
    """The launch of a trainer that generates nothing."""

    data_arguments = DATASET_OPTIONS

    def trainer_config(self) -> TrainerConfig:
        config = self.config_for(self.data.size)
        if self.trainer == "kto":
            _validate_kto(config)
        return config

    @property
    def row_order(self) -> object:
        if is_packed(self.arguments):
            return self.preparation
        return self.data.size, self.preparation.get("seed")

    def table_rows(self, call: TrainCall) -> Iterator[Row]:
        raw_rows = self.given_data.rows
        if self.data.stages:
            count = f"about {self.data.size:,}" if self.data.is_estimate else f"{self.data.size:,}"
            kind = "packed" if is_packed(self.arguments) else "kept"
            yield "rows", f"{count} {kind}, from {raw_rows:,}"
        yield from table_rows(call)

    def input_rows(self, call: TrainCall) -> Iterator[Row]:
        return self.described_inputs(call, "row")

    def assumptions(self, call: TrainCall) -> Iterator[str]:
        yield from super().assumptions(call)
        if self.data.is_estimate:
            yield (
                f"the {self.data.size:,} rows are an estimate, "
                "since a shuffle decides which rows are kept or packed together"
            )
        if self.given_data.rows is None:
            return
        if self.trainer == "kto":
            yield "the rows are unpaired; KTO makes two rows of each chosen and rejected pair"
        dropped = self._rows_that_may_vanish()
        if dropped:
            yield f"no {dropped}; such a row is dropped"

    def _rows_that_may_vanish(self) -> str | None:
        """The rows that the trainer drops and that the given data cannot show, in words."""
        args = self.arguments
        if args["max_length"] == NO_LIMIT or is_packed(args) or skips_preparation(args):
            return None
        limit = f"max_length={args['max_length']}"
        has_lengths = self.given_data.lengths is not None
        if self.trainer == "reward":
            return None if has_lengths else f"pair has a text longer than {limit}"
        all_fit = has_lengths and not self.data.long_rows
        if all_fit or TrlBehavior.DROPS_UNTRAINABLE_ROWS not in self.trl_release:
            return None
        return f"row's prompt alone fills {limit}"

    def findings(self, call: TrainCall, plan: Plan) -> Iterator[Finding]:
        yield from check_plan(call, plan)
        if self.data.long_rows:
            yield self._report_long_rows(self.data.long_rows)
        if self.arguments.get("packing") and skips_preparation(self.arguments):
            message = f"packing=True is ignored, since dataset_kwargs has {SKIP_PREPARATION}."
            yield build_finding("setting-overridden", message, Fix({"packing": False}))

    def _report_long_rows(self, rows: LongRows) -> Finding:
        subject = f"{rows.count:,} of {pluralize(rows.among, 'row')}"
        limit = f"max_length={rows.max_length}"
        fix = Fix({"max_length": rows.longest}, "if memory allows")
        if self.trainer == "reward":
            message = f"{limit} drops {subject} ({rows.count / rows.among:.1%}), which are longer."
            serious = checks.is_noticeable(rows.count, rows.among)
            return build_finding("dropped-samples", message, fix, serious=serious)

        share = rows.excess_tokens / rows.all_tokens
        loss = f"{pluralize(rows.excess_tokens, 'token')} ({share:.1%})"
        if not is_packed(self.arguments):  # cutting is then what the limit is for
            message = f"{limit} cuts {subject}, and loses {loss}."
            return build_finding("truncated-rows", message, fix, serious=False)
        message = f"Before it packs, 'bfd' cuts {subject} to {limit}, and loses {loss}."
        strategy = "bfd_split" if TrlBehavior.BFD_SPLIT in self.trl_release else "wrapped"
        fix = Fix({"packing_strategy": strategy}, "or a larger max_length")
        return build_finding("truncated-rows", message, fix)


def _validate_kto(config: TrainerConfig) -> None:
    """Its estimate of the KL term pairs each row with a neighbour in the batch."""
    args = config.args
    if args["loss_type"] == _KTO_LOSS_WITHOUT_KL:
        return
    if config.batch_size < 2:
        problem = "KTO's loss compares the rows of a batch; use 2 or more"
        raise argument_error(args, BATCH, problem)
    if args[SAMPLING] != "sequential":
        problem = "KTO's loss needs the rows in order; leave it out"
        raise argument_error(args, SAMPLING, problem)
