"""Print everything that installs an operator, as YAML, or write it as a Helm chart. No cluster is needed.

Other flags, and all that follow `--`, go to the manager; `ctrlrt-manager --controllers TARGET --help` lists them.
"""

import argparse
import contextlib
import sys
from pathlib import Path

from ctrlrt._scaffold.chart.files import Chart
from ctrlrt._scaffold.chart.folder import write_chart
from ctrlrt._scaffold.installation import PARTS, Installation
from ctrlrt._scaffold.rbac import Account, binding_command
from ctrlrt._scaffold.yaml_output import to_yaml
from ctrlrt.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="TARGET", help="what ctrlrt-manager's --controllers takes")
    add("--image", default="", help="the image that holds ctrlrt-manager and TARGET; needed for the Deployment")
    add("--name", default="", help="of the Deployment, its ServiceAccount and its Lease (default: from TARGET)")
    add("--namespace", default="", help="where it runs (default: NAME-system); after --, the namespaces it works in")
    add("--replicas", type=int, default=1, help="how many managers run (default: 1)")
    add("--cert-manager", action="store_true", help="have cert-manager issue the webhooks' certificate")
    add("--only", type=_parts, action="extend", metavar="PART,...", help=f"print only some of: {', '.join(PARTS)}")
    add("--helm", type=_folder, metavar="DIR", help="write a Helm chart into this folder instead")
    parser.set_defaults(other_flags=[])


def run(options: argparse.Namespace) -> int:
    parts = options.only or PARTS
    if "deployment" in parts and options.image.split() != [options.image]:
        raise ConfigError("the Deployment needs --image, such as registry.example.com/operator:1.0; or see --only")
    if options.replicas < 0:
        raise ConfigError("--replicas cannot be negative")
    if options.helm:
        return _write_chart(options)
    # Whatever the operator's own code prints must not end up in the YAML.
    with contextlib.redirect_stdout(sys.stderr):
        installation = Installation(
            options.target,
            options.other_flags,
            name=options.name,
            namespace=options.namespace,
            cert_manager=options.cert_manager,
        )
        documents = installation.documents(parts, image=options.image, replicas=options.replicas)
    if "crds" in parts and installation.borrowed_kinds:
        print(
            f"Warning: the CRDs of {', '.join(installation.borrowed_kinds)} are stand-ins, made from partial models. "
            f"If the cluster has the real ones, keep those: pass --only {','.join(p for p in PARTS if p != 'crds')}",
            file=sys.stderr,
        )
    if "rbac" in parts:
        _warn_of_guesses(installation)
        _explain_selection(installation, installation.account)
    sys.stdout.write(to_yaml(documents))
    return 0


def _write_chart(options: argparse.Namespace) -> int:
    if options.only:
        raise ConfigError("a chart holds every part: leave out --only. Its value `crds` turns the CRDs off")
    if options.namespace:
        raise ConfigError(
            "a chart is installed into its release's namespace: give --namespace to helm, "
            "or put it after -- to name a namespace that the manager works in"
        )
    chart = Chart(options.target, options.other_flags, name=options.name, cert_manager=options.cert_manager)
    write_chart(options.helm, chart.files(image=options.image, replicas=options.replicas))
    if borrowed := chart.installation.borrowed_kinds:
        print(
            f"Warning: the CRDs of {', '.join(borrowed)} are stand-ins, made from partial models. Helm creates them "
            "only if they are missing. With a tool that applies a chart's crds folder, such as Argo CD, skip CRDs",
            file=sys.stderr,
        )
    _warn_of_guesses(chart.installation)
    _explain_selection(chart.installation, Account("RELEASE_NAMESPACE", chart.installation.account.name))
    print(f"Wrote the chart {chart.installation.account.name} to {options.helm}")
    return 0


def _warn_of_guesses(installation: Installation) -> None:
    if guessed := installation.guessed_resources:
        print(
            f"Warning: the role guesses the plural of {', '.join(guessed)}, and is cluster-wide for them. "
            "To be exact, import a model of each kind, such as `ctrlrt models` prints",
            file=sys.stderr,
        )


def _explain_selection(installation: Installation, account: Account) -> None:
    if beyond := installation.beyond_selection:
        print(
            f"Warning: in spite of --namespace-selector, the role is cluster-wide for {', '.join(beyond)}, and so for "
            "Events. Only a kind that is given by its model, and not cached with all_namespaces, can be limited",
            file=sys.stderr,
        )
    if installation.selects_namespaces:
        print(f"In each namespace that you select, run: {binding_command(account)}", file=sys.stderr)


def _folder(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("name a folder")
    return Path(text)


def _parts(text: str) -> list[str]:
    parts = [part.strip() for part in text.split(",")]
    if unknown := [part for part in parts if part not in PARTS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(PARTS)}")
    return parts
