"""The audit, the graph and the cascades, which are drawn as in the study's report."""

from clef import seqcf
from clef.lab.answers import Answer, Question, command
from clef.lab.studies.served import ServedStudy
from clef.report.study_sections import add_audit, add_cascades, add_confounding, add_graph


class Neighbourhood(Question):
    feature: str = ""


class CascadePath(Question):
    path: str = ""


def audit(served: ServedStudy, _: Question) -> Answer:
    found, page = seqcf.audit(served.fitted.cohort), served.page()
    drawn = found.plot if add_audit(page, found) else None
    line = command("seqcf", "audit", *served.cohort_arguments, "--out", "audit.csv")
    return Answer({"html": page.fragment()}, line, {"audit.csv": lambda: found.patients}, drawn)


def graph(served: ServedStudy, asked: Neighbourhood) -> Answer:
    whole, page = served.fitted.graph, served.page()
    shown = whole.around(asked.feature) if asked.feature else whole
    drawn = shown.plot if add_graph(page, shown) else None
    options = ["--feature", asked.feature] if asked.feature else []
    line = command("seqcf", "graph", *served.cohort_arguments, *options, "--out", "graph.csv")
    content = {"html": page.fragment(), "feature": served.in_words(asked.feature)}
    return Answer(content, line, {"graph.csv": lambda: shown.edges}, drawn)


def cascades(served: ServedStudy, asked: CascadePath) -> Answer:
    path, page = asked.path.strip(" ,"), served.page()
    found = seqcf.cascade(served.fitted.cohort, path=path or None)
    drawn = found.plot if add_cascades(page, found) else None
    if found.indication.height:
        add_confounding(page.subheading("Confounding by indication"), found)
    options = ["--path", path] if path else []
    line = command("seqcf", "cascade", *served.cohort_arguments, *options, "--out", "cascades.csv")
    return Answer({"html": page.fragment()}, line, {"cascades.csv": lambda: found.steps}, drawn)
