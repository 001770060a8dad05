"""`vbem cluster`, `vbem segment` and `vbem predict`."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from . import messages, options


def _file(*names: str, help: str) -> Any:
    return Option(*names, metavar="FILE", help=help, rich_help_panel="Results")


def _count(name: str, help: str) -> Any:
    return Option(name, metavar="N", min=1, help=help)


Output = Annotated[
    Path | None, _file("--output", "-o", help="The table: .csv, .tsv or .json. By default: standard output.")
]
Save = Annotated[Path | None, _file("--save", help="The model, for `vbem predict` and `vbem.load`.")]
Plot = Annotated[Path | None, _file("--plot", help="A picture: .png, .svg or .pdf.")]
Report = Annotated[Path | None, _file("--report", help="A page that explains the result: .html.")]
Segments = Annotated[Path | None, _file("--segments", help="A table with one row for each stay in a state.")]
Proba = Annotated[bool, Option("--proba", help="Add each row's memberships.", rich_help_panel="Results")]
Method = Annotated[
    Literal["vbem", "svi", "nuts", "map", "ml"], Option("--method", case_sensitive=False, help="How to fit.")
]
KnownLabels = Annotated[
    str | None,
    Option("--known-labels", metavar="COL", help="Labels that some rows must get; blank in the others."),
]

_SEARCH = "The search"
NInit = Annotated[
    int | None,
    Option(
        "--n-init", metavar="N", min=1, help="Starts, of which the best is kept.", rich_help_panel=_SEARCH
    ),
]
MaxIter = Annotated[
    int | None,
    Option("--max-iter", metavar="N", min=1, help="The most iterations of a fit.", rich_help_panel=_SEARCH),
]
Tol = Annotated[
    float | None,
    Option("--tol", metavar="X", min=0, help="A fit stops at a gain below this.", rich_help_panel=_SEARCH),
]
Dtype = Annotated[
    Literal["auto", "float32", "float64"] | None,
    Option(
        "--dtype", case_sensitive=False, help="With auto, large data use float32.", rich_help_panel=_SEARCH
    ),
]


def given(**settings: Any) -> dict[str, Any]:
    """The settings whose flags were used. The others keep the estimator's own defaults."""
    return {name: value for name, value in settings.items() if value is not None and value is not False}


def _number_or_auto(flag: str, text: str | None, kind: type[int] | type[float]) -> float | str | None:
    if text is None or text.lower() == "auto":
        return text and "auto"
    with suppress(ValueError):
        if 0 <= (number := kind(text)) < math.inf:
            return number
    raise ValueError(f"{flag} takes a {'whole ' * (kind is int)}number from 0 up, or auto, not {text!r}.")


def _to_file(output: Path | None) -> Path | None:
    return None if str(output) == "-" else output


def _check_sizes(size: int | None, most: int | None, noun: str) -> None:
    if size and most:
        raise ValueError(f"--{noun} fixes the size and --max-{noun} bounds a search for it. Give only one.")


def _prepare(context: Context) -> None:
    """The context's object says whether the process is the command's own, and may change JAX's settings."""
    from ...inference.compiled import run_inline

    if context.obj:
        run_inline()


def cluster(
    context: Context,
    path: options.TablePath,
    output: Output = None,
    components: Annotated[int | None, _count("--components", "Fit this many; spare ones stay empty.")] = None,
    max_components: Annotated[int | None, _count("--max-components", "The most to consider.")] = None,
    any_shape: Annotated[
        bool, Option("--any-shape", help="Join components that have no dip between them.")
    ] = False,
    clusters: Annotated[int | None, _count("--clusters", "With --any-shape: how many clusters.")] = None,
    metric: Annotated[
        Literal["euclidean", "cosine"] | None,
        Option("--metric", case_sensitive=False, help="With --any-shape: cosine compares directions."),
    ] = None,
    weight_prior: Annotated[
        Literal["dirichlet", "sticks"] | None,
        Option("--weight-prior", case_sensitive=False, help="With sticks, a Dirichlet process."),
    ] = None,
    emission: options.Emission = None,
    covariates: options.Covariates = None,
    class_covariates: options.ClassCovariates = None,
    covariance: options.Covariance = "auto",
    method: Method = "vbem",
    known_labels: KnownLabels = None,
    each: options.Each = None,
    n_init: NInit = None,
    max_iter: MaxIter = None,
    tol: Tol = None,
    dtype: Dtype = None,
    proba: Proba = False,
    save: Save = None,
    plot: Plot = None,
    report: Report = None,
    columns: options.Columns = None,
    ignore: options.Ignore = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    missing: options.Missing = None,
    not_missing: options.NotMissing = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Find the clusters among a table's rows, and add a column `cluster`."""
    from ..estimators.clusters import Clusters
    from ..estimators.estimators import GMM
    from ..files.features import select
    from ..files.table import Dialect, read_table
    from . import labelling
    from .each import fit_and_deliver

    _prepare(context)
    _check_sizes(components, max_components, "components")
    any_shape = any_shape or bool(clusters or metric)
    if any_shape and (method != "vbem" or (emission or "gaussian").lower() != "gaussian" or covariates):
        raise ValueError(
            "--any-shape groups plain Gaussians, and takes no --method, --emission or --covariates."
        )
    settings = given(weight_prior=weight_prior, n_init=n_init, max_iter=max_iter, tol=tol, dtype=dtype)
    settings |= given(class_covariates=class_covariates)
    if any_shape and (spare := [*settings, *given(known_labels=known_labels)]):
        raise ValueError(f"--any-shape takes no --{spare[0].replace('_', '-')}.")
    wanted = labelling.Wanted(_to_file(output), proba, plot, as_json, quiet, save, report=report)
    wanted.check(path, is_many=each is not None)
    model = GMM(components or "auto", max_components=max_components, covariates=covariates, **settings)
    model.set_params(
        method=method,
        **given(emission=options.emission_of(emission)),
        covariance_type=covariance,
        random_state=seed,
        verbose=not quiet,
    )
    if any_shape:
        shared = {"covariance_type": covariance, "random_state": seed, "verbose": not quiet}
        shared |= given(metric=metric)
        model = Clusters(clusters or components or "auto", max_components=max_components, **shared)  # type: ignore[arg-type]
    ignore = [*(ignore or ()), *filter(None, [known_labels, each])]
    regressors = [*(covariates or ()), *(class_covariates or ())]
    with messages.kept_warnings() as warned:
        table = read_table(path, Dialect(separator, decimal, header, missing, encoding, sheet, not_missing))
        features = select(table, columns, ignore, text=options.categories_in(emission), given=regressors)
        fit_and_deliver(model, table, features, known_labels, each, wanted, warned)


def segment(
    context: Context,
    path: options.TablePath,
    output: Output = None,
    states: Annotated[int | None, _count("--states", "Fit an HMM of this size, not an infinite one.")] = None,
    max_states: Annotated[int | None, _count("--max-states", "The most to consider. By default: 20.")] = None,
    min_duration: Annotated[int, _count("--min-duration", "The fewest rows that a state lasts.")] = 1,
    durations: Annotated[
        Literal["geometric", "negative-binomial"],
        Option("--durations", case_sensitive=False, help="With the second, stays can have a typical length."),
    ] = "geometric",
    stickiness: Annotated[
        str | None,
        Option(
            "--stickiness",
            metavar="X|auto",
            help="Pseudo-counts of staying, against flicker. By default: auto, or 0 in an HMM.",
        ),
    ] = None,
    n_mix: Annotated[int | None, _count("--n-mix", "Fit an HMM whose states have N components each.")] = None,
    blocks: Annotated[
        bool, Option("--blocks", help="Fit an HMM of independent blocks, each of --min-duration rows.")
    ] = False,
    shared_weights: Annotated[
        bool, Option("--shared-weights", help="The HDP-HMM: all states favour the same successors.")
    ] = False,
    ar_order: Annotated[
        str | None,
        Option(
            "--ar-order",
            metavar="N|auto",
            help="Regress each row on N earlier ones. By default: auto, or 0 in an HMM.",
        ),
    ] = None,
    emission: options.Emission = None,
    covariates: options.Covariates = None,
    class_covariates: options.ClassCovariates = None,
    transition_covariates: Annotated[
        list[str] | None, Option(metavar="A,B,..", help="Columns that govern the move to the next row.")
    ] = None,
    transitions: Annotated[
        str | None,
        Option(metavar="0-1,1-2,..", help="Fit an HMM with only these moves. Staying is always allowed."),
    ] = None,
    continuous_time: Annotated[
        bool, Option("--continuous-time", help="Fit an HMM whose moves depend on the --time between rows.")
    ] = False,
    random_effects: Annotated[
        bool | None,
        Option(
            "--random-effects/--no-random-effects",
            help="Each --sequence has parameters of its own. By default: tried if the size is automatic.",
        ),
    ] = None,
    background: Annotated[
        Literal["auto", "yes", "no", "noise", "drift", "cycle"],
        Option(
            case_sensitive=False, help="A signal that all states share. With yes, the bound picks its kind."
        ),
    ] = "auto",
    time: options.Time = None,
    time_format: options.TimeFormat = None,
    covariance: options.Covariance = "full",
    method: Method = "vbem",
    known_labels: KnownLabels = None,
    each: options.Each = None,
    n_init: NInit = None,
    max_iter: MaxIter = None,
    tol: Tol = None,
    dtype: Dtype = None,
    proba: Proba = False,
    segments: Segments = None,
    save: Save = None,
    plot: Plot = None,
    report: Report = None,
    sequence: options.Sequence = None,
    columns: options.Columns = None,
    ignore: options.Ignore = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    missing: options.Missing = None,
    not_missing: options.NotMissing = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Find the states of a series whose rows are in time order, and add a column `state`."""
    from ..estimators.estimators import HMM, IHMM
    from ..files.features import select
    from ..files.table import Dialect, read_table
    from . import labelling
    from .each import fit_and_deliver

    _prepare(context)
    _check_sizes(states, max_states, "states")
    if continuous_time and not time:
        raise ValueError("--continuous-time needs the column of the times. Name it with --time.")
    if transitions and max_states:
        raise ValueError("--transitions fix the size, so they take no --max-states.")
    allowed = options.transitions_of(transitions, states)
    states = len(allowed) if allowed else states
    is_finite = states or n_mix or blocks or continuous_time
    if is_finite and shared_weights:
        raise ValueError(
            "--shared-weights needs the infinite HMM, so it takes no --states, --n-mix or --blocks, "
            "and no --transitions or --continuous-time."
        )
    if blocks and stickiness:
        raise ValueError("--blocks are independent of each other, so they take no --stickiness.")
    model = HMM(states or "auto") if is_finite else IHMM()
    model.set_params(
        **given(max_states=max_states, n_mix=n_mix, blocks=blocks, shared_weights=shared_weights),
        **given(n_init=n_init, max_iter=max_iter, tol=tol, dtype=dtype),
        **given(class_covariates=class_covariates, transitions=allowed, continuous_time=continuous_time),
        random_effects="auto" if random_effects is None else random_effects,
        background={"yes": True, "no": False}.get(background, background),
        **given(ar_order=_number_or_auto("--ar-order", ar_order, int)),
        **given(stickiness=_number_or_auto("--stickiness", stickiness, float)),
    )
    model.set_params(
        method=method,
        **given(emission=options.emission_of(emission)),
        covariance_type=covariance,
        random_state=seed,
        verbose=not quiet,
    )
    model.set_params(
        min_duration=min_duration,
        durations=durations,
        covariates=covariates,
        transition_covariates=transition_covariates,
    )
    wanted = labelling.Wanted(_to_file(output), proba, plot, as_json, quiet, save, segments, report)
    wanted.check(path, is_many=each is not None)
    ignore = [*(ignore or ()), *filter(None, [known_labels, each])]
    regressors = [*(covariates or ()), *(transition_covariates or ()), *(class_covariates or ())]
    with messages.kept_warnings() as warned:
        table = read_table(
            path, Dialect(separator, decimal, header, missing, encoding, sheet, not_missing, time_format)
        )
        features = select(table, columns, ignore, sequence, options.categories_in(emission), time, regressors)
        fit_and_deliver(model, table, features, known_labels, each, wanted, warned)


def predict(
    model_path: Annotated[Path, Argument(metavar="MODEL", help="A file written by --save.")],
    path: options.TablePath,
    output: Output = None,
    follow: Annotated[
        bool,
        Option("--follow", help="Answer each line of text as it arrives, from it and the lines before it."),
    ] = False,
    proba: Proba = False,
    segments: Segments = None,
    plot: Plot = None,
    sequence: options.Sequence = None,
    time: options.Time = None,
    time_format: options.TimeFormat = None,
    columns: Annotated[
        list[str] | None,
        Option(
            "--columns",
            metavar="A,B,..",
            help="The model's columns in order, if they go by other names here.",
        ),
    ] = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    missing: options.Missing = None,
    not_missing: options.NotMissing = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Label a table's rows with a saved model."""
    from ..estimators.loading import load
    from ..files.table import Dialect, read_table
    from . import labelling

    wanted = labelling.Wanted(_to_file(output), proba, plot, as_json, quiet, segments=segments)
    if follow and (wanted.output or plot or segments or sheet):
        raise ValueError(
            "--follow reads lines of text and writes to standard output, "
            "so it takes no -o, --plot, --segments or --sheet."
        )
    wanted.check(model_path, path)
    model, dialect = (
        load(model_path),
        Dialect(separator, decimal, header, missing, encoding, sheet, not_missing, time_format),
    )
    if follow:
        from .follow import follow as follow_lines

        follow_lines(model, path, dialect, columns, sequence, time, wanted)
        return
    if segments and not model._is_series:
        raise ValueError(f"--segments needs a model of a series, and {model_path} holds a mixture.")
    labelling.predict(model, read_table(path, dialect), columns, sequence, time).deliver(wanted)
