"""The leaderboard as a Markdown page, and its summary in the README."""

from collections.abc import Iterable
from functools import partial
from urllib.parse import quote

from baselines.benchmark.leaderboard import curves, learners, plan, rankings, shared_runs, variants
from baselines.benchmark.leaderboard.board import Entries, estimate_mean, select_runs
from baselines.benchmark.leaderboard.plan import EntryKey
from baselines.benchmark.report import PENALIZED_HEADING, describe_penalty
from baselines.benchmark.tables import (
    escape_control_characters,
    format_markdown_table,
)
from baselines.episodes.step_metrics import PENALIZED_RETURN
from baselines.policies.catalog import SHIPPED_AGENT_NAME
from search_envs.core.registration import ENVS

GENERATED_MARKER = "<!-- Written by `search-bench leaderboard`, which replaces any edits. -->"
README_MARKERS = ("<!-- leaderboard -->", "<!-- end of leaderboard -->")

_INTRODUCTION = """\
# Leaderboard

Every policy plays the same episodes, those of seed 0, under each env's default settings. On the
missions, each episode is a different test level. [Benchmarks](benchmarks.md) gives the protocol.

```console
$ search-bench leaderboard                         # rebuild this page
$ search-bench leaderboard --add my_module:policy  # add your own policy
```

- **±** is half the width of the mean's 95% confidence interval. A rate's interval is in brackets.
- Each table is ranked by its first figure.
- **Penalized** is the number of targets found, less a price for each vehicle that is **lost** (its
  battery ran out away from a base) or **stranded** (it ended with too little charge to reach one).
  The price is the maximum number of targets, so no finds make up for a loss. Scores use it too.
- **Score**, in an env's table, is 0 for `random` and 100 for `oracle`, which sees the true state.
- **Better than bayes** is the paired difference from `bayes`. It is shown only if its whole 95%
  interval favors the policy.
- **Per decision** is CPU time on one core, with the episodes played in batches.
- **Training seeds** gives the lowest and the highest run, and the number of runs. A learned
  policy's figures are means over its runs, and its intervals include their variation."""

_OVERALL = """\
## Score over the open ids

An id is open if the best known policy leaves room for improvement. Here `random` scores 0 and
`bayes` 100 on each, and the score is the mean over them."""

_SHIFTED = """\
## Shifted test sets

Penalized finds on the missions' level sets that training never draws from. A set's **cost** is the
decrease from the plain test set, in points. On the plain set, `bayes` is 100 points above
`random`."""

_TRAINING_LEVELS = """\
## Number of training levels

Penalized finds of PPO on its training levels, with new targets, and on the test set. `random`
scores 0 and `bayes` 100 on the same levels."""

_UNSEEN = """\
## Settings outside the training distribution

Targets found by the shipped agents, with no further training, and by planners with the parameters
that were tuned for the defaults."""

_SHIPPED = """\
## Shipped agents

`ppo` is the agent that ships for an id. The commands are those in the agents' `agent.json`."""

_LEARNERS = """\
## Learning from scratch

These rows learn from rewards alone. One command trains each.
`search-bench leaderboard --env ID --policy NAME` then evaluates its runs."""

_CURVES = """\
The curves are training returns, so they include exploration. Bands are 95% intervals over the
training seeds, and dashed lines are planners on the evaluation episodes."""

_HEADLINE_ENVS = ("UncertainSearch-v0", "SearchMission-v0", "UncertainSearchTeam-v0")
_HEADLINE_ROWS = {
    **{
        name: (name,)
        for name in ("random", "lawnmower", "nominal", "robust", "forecast-mbf", "spats")
    },
    "PPO from scratch": rankings.PPO_NAMES,
    f"{SHIPPED_AGENT_NAME} (shipped)": (SHIPPED_AGENT_NAME,),
    "bayes": ("bayes",),
    "oracle (ceiling)": ("oracle",),
}
"""The names that a policy may have, by the label of its row in the README."""


def render_page(entries: Entries, image_name: str = "leaderboard.png") -> str:
    """Return the page for `entries`. It links to the learning curves in the file `image_name`."""
    evaluated_ids = dict.fromkeys(key.env_id for key in entries)
    # Registered ids come first, in the registry's order.
    env_ids = list(filter(evaluated_ids.__contains__, ENVS | evaluated_ids))
    overall = _render_tables([rankings.build_overall_table(entries)])
    shifted = _render_tables(rankings.build_shifted_table(env_id, entries) for env_id in env_ids)
    unseen = _render_tables(rankings.build_unseen_table(env_id, entries) for env_id in env_ids)
    levels = (rankings.build_training_levels_table(env_id, entries) for env_id in env_ids)
    shared_note = _describe_shared_runs(filter(plan.is_unsaturated, env_ids), entries)
    machines = sorted({entry.machine for entry in entries.values()})
    paragraphs = [
        GENERATED_MARKER,
        _INTRODUCTION,
        *_render_section([_OVERALL], overall and [*overall, *shared_note]),
        *(paragraph for env_id in env_ids for paragraph in _render_env(env_id, entries)),
        *_render_section([_SHIFTED, _render_definitions(variants.SHIFTED_VARIANTS)], shifted),
        *_render_section([_TRAINING_LEVELS], _render_tables(levels)),
        *_render_section([_UNSEEN, _render_definitions(variants.UNSEEN_VARIANTS)], unseen),
        *_render_section([_SHIPPED], _render_shipped_commands(env_ids, entries)),
        *_render_section([_LEARNERS], _render_learners(env_ids, entries, image_name)),
        f"Measured on {' and on '.join(map(escape_control_characters, machines))}."
        + " Times per decision from different machines are not comparable." * (len(machines) > 1),
    ]
    return "\n\n".join(paragraphs) + "\n"


def update_readme(readme: str, entries: Entries) -> str:
    """Return `readme` with a summary of `entries` between its `README_MARKERS`, if it has them."""
    before, start_marker, rest = readme.partition(README_MARKERS[0])
    _, end_marker, after = rest.partition(README_MARKERS[1])
    if not end_marker:
        return readme
    columns, notes = [], []
    for env_id in _HEADLINE_ENVS:
        columns.append((env_id, env_id, "return"))
        if penalty := _get_loss_penalty(env_id, entries):
            columns.append((PENALIZED_HEADING, env_id, PENALIZED_RETURN))
            notes.append(f"The {PENALIZED_HEADING} figure subtracts {penalty:g} per lost UAV.")
    notes += _describe_shared_runs(_HEADLINE_ENVS, entries)
    rows = []
    for label, names in _HEADLINE_ROWS.items():
        rows.append([label])
        for _, env_id, metric in columns:
            methods = [select_runs(entries, EntryKey(env_id, name)) for name in names]
            runs = next(filter(None, methods), None)
            rows[-1].append(str(estimate_mean(runs, metric)) if runs else "")
    table = format_markdown_table(["targets found", *(column[0] for column in columns)], rows)
    caption = " ".join(notes)
    summary = "\n\n".join(filter(None, [table, caption]))
    return f"{before}{start_marker}\n\n{summary}\n\n{end_marker}{after}"


def _render_section(introduction: list[str], content: list[str]) -> list[str]:
    return introduction + content if content else []


def _render_tables(tables: Iterable[rankings.Table]) -> list[str]:
    return [format_markdown_table(header, rows) for header, rows in tables if rows]


def _render_definitions(descriptions: dict[str, str]) -> str:
    return "\n".join(
        f"- **{variant.rpartition('=')[2]}**: {text}." for variant, text in descriptions.items()
    )


def _render_env(env_id: str, entries: Entries) -> list[str]:
    """Return an env's section: its ranking, and that under each variant that ranks a learner."""
    paragraphs, sentences = [f"## {env_id}"], []
    if env_id in ENVS and (summary := ENVS[env_id].summary):
        tag = "**Open.** " if plan.is_unsaturated(env_id) else "**Entry level.** "
        sentences.append(f"{tag * ENVS[env_id].is_built_in}{summary[0].upper()}{summary[1:]}.")
    if penalty := _get_loss_penalty(env_id, entries):
        sentences.append(f"Ranked by {describe_penalty(penalty)}.")
    if name := shared_runs.find_shipped_learner(entries, env_id):
        sentences.append(f"`{SHIPPED_AGENT_NAME}` and `{name}` are the same training runs.")
    paragraphs += [" ".join(sentences)] if sentences else []
    evaluated_variants = {key.variant for key in entries if key.env_id == env_id}
    for variant in filter(evaluated_variants.__contains__, plan.list_ranked_variants(env_id)):
        paragraphs += [f"With `{variant}`:"] if variant else []
        paragraphs += _render_tables([rankings.build_ranking(env_id, entries, variant)])
    return paragraphs


def _describe_shared_runs(env_ids: Iterable[str], entries: Entries) -> list[str]:
    """Return a sentence that names those of `env_ids` whose `ppo` is a from-scratch row, if any."""
    ids = ", ".join(filter(partial(shared_runs.find_shipped_learner, entries), env_ids))
    sentence = f"On {ids}, `{SHIPPED_AGENT_NAME}` and the from-scratch row are the same runs."
    return [sentence] if ids else []


def _get_loss_penalty(env_id: str, entries: Entries) -> float:
    penalties = (entry.loss_penalty for key, entry in entries.items() if key.env_id == env_id)
    return max(penalties, default=0.0)


def _render_commands(commands: list[tuple[str, str]]) -> list[str]:
    """Return a code block of (comment, command) pairs, without those that have no command."""
    lines = [
        f"# {escape_control_characters(comment)}\n$ {escape_control_characters(command)}\n"
        for comment, command in commands
        if command
    ]
    return [f"```console\n{''.join(lines)}```"] if lines else []


def _render_shipped_commands(env_ids: list[str], entries: Entries) -> list[str]:
    commands: dict[str, str] = {}
    for env_id in env_ids:
        # An agent that serves several ids is listed under the first, which is its own.
        for entry in select_runs(entries, EntryKey(env_id, SHIPPED_AGENT_NAME)):
            commands.setdefault(entry.command, f"{env_id}: {entry.training}")
    return _render_commands([(comment, command) for command, comment in commands.items()])


def _render_learners(env_ids: list[str], entries: Entries, image_name: str) -> list[str]:
    commands = []
    for learner in (row for env_id in env_ids for row in learners.list_learners(env_id)):
        entry = entries.get(plan.get_ranked_key(learner))
        command = entry.command if entry else learner.format_command()
        commands.append((f"{learner.env_id}: {learner.name}", command))
    paragraphs = _render_commands(commands)
    if curves.find_learners_with_curves(entries):
        paragraphs += [_CURVES, f"![Learning curves]({quote(image_name)})"]
    return paragraphs
