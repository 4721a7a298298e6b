"""Find the counts in a folder that a pipeline wrote."""

from pathlib import Path

from pbframe.errors import PbframeError, listing
from pbframe.io.files import files_below, plain_name, suffix
from pbframe.io.plain_text import open_bytes

# Where a run's matrix of cells is, in order of preference, below the folder or its outs/.
_MATRIX_PLACES = (
    "*.mtx*",
    "filtered_feature_bc_matrix/*.mtx*",
    "*filtered_feature_bc_matrix.h5",
    "filtered_gene_bc_matrices*/*/*.mtx*",
    "filtered_gene_bc_matrices*.h5",
    "count/sample_filtered_feature_bc_matrix/*.mtx*",
    "count/*filtered_feature_bc_matrix.h5",
    "per_sample_outs/*/count/sample_filtered_feature_bc_matrix/*.mtx*",
    "per_sample_outs/*/count/sample_filtered_feature_bc_matrix.h5",
    "DGE_filtered/*.mtx*",
    "all-*/DGE_filtered/*.mtx*",
    "filtered/*.mtx*",
    "*/*.mtx*",
)
# How the file of each sample ends, in order of preference.
_SAMPLE_FILES = ("quant.sf", "abundance.tsv", ".genes.results", ".isoforms.results", "ReadsPerGene.out.tab")
_LOGS = ("cmd_info.json", "run_info.json")  # which salmon and kallisto write beside it


def find_matrix(folder: Path) -> Path | None:
    """The one matrix of cells in a run's folder. Empty droplets never stand in for filtered cells that are lost."""
    for start in ("", "outs/"):
        is_filtered = any(folder.glob(f"{start}*filtered*"))
        for place in _MATRIX_PLACES:
            found = [file for file in sorted(folder.glob(start + place)) if suffix(file) in (".mtx", ".h5")]
            found = [file for file in found if not file.name.startswith(".")]
            if is_filtered and place == _MATRIX_PLACES[-1]:
                found = [file for file in found if not file.parent.name.startswith(("raw", "DGE_unfiltered"))]
            found = list({file.with_name(plain_name(file).name): file for file in found}.values())
            if len(found) > 1:
                names = listing(file.relative_to(folder) for file in found)
                raise PbframeError(f"{folder} holds several matrices: {names}. Give one of them, or a list.")
            if found:
                return found[0]
    return None


def sample_files(folder: Path) -> tuple[list[Path], list[str]]:
    """A file of counts for each sample, and notices. There may be none."""
    files = [file for file in files_below(folder) if not any(p.startswith(".") for p in file.relative_to(folder).parts)]
    for ending in _SAMPLE_FILES:
        if found := [file for file in files if plain_name(file).name.endswith(ending)]:
            finished = {file.parent for file in found}
            lacking = [file.parent for file in files if file.name in _LOGS and file.parent not in finished]
            lacking += [
                file
                for file in files
                if file.name.endswith(".isoforms.results") and ending == ".genes.results"
                if not any(other.name.startswith(file.name.removesuffix("isoforms.results")) for other in found)
            ]
            if lacking:
                raise PbframeError(f"{lacking[0]} has no {ending}. Run that sample again, or move it away.")
            return found, []
    found = [file for file in files if _is_list_of_counts(file)]
    endings = {suffix(file) for file in found}
    others = [file for file in files if file not in found]
    if empty := [file for file in others if suffix(file) in endings and not file.stat().st_size]:
        raise PbframeError(f"{empty[0]} is empty. Count that sample again, or move the file away.")
    notice = f"Ignored {listing(file.relative_to(folder) for file in others)} in {folder.name}: no lists of counts."
    return found, [notice] if others else []


def _is_list_of_counts(path: Path) -> bool:
    """Whether it starts as the files of htseq-count and featureCounts do."""
    if suffix(path) == ".summary":
        return False
    with open_bytes(path) as file:
        start = file.read(4096)
    lines = [line.split() for line in start.splitlines()[:5] if line.strip()]
    is_htseq = len(lines) > 1 and all(1 < len(fields) < 4 and fields[-1].isdigit() for fields in lines[:-1])
    return is_htseq or start.startswith(b"# Program:featureCounts")
