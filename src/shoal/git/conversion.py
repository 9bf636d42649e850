import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from shoal.core.work import EXECUTABLE, FILE, INCOMING, Entry, Files
from shoal.git import lfs
from shoal.git.attributes import Attributes, Lookup, Treatment
from shoal.git.conventions import ATTRIBUTES, load_conventions, read_filters
from shoal.git.converter import ConversionError, Converter
from shoal.git.objects import BLOB, make_object
from shoal.git.tree import Tree

_BYTES_CACHED = 256 * 2**20
_BYTES_A_BATCH = 64 * 2**20
_SHORTEST_SECRET = 16
"""A shorter file may well equal a filtered one by chance."""

_Key = tuple[Treatment, str, str]
"""A treatment, a blob's id and, for a filter, its path."""


def is_attributes(path: str) -> bool:
    return path.rpartition("/")[2] == ATTRIBUTES


class Conversion:
    """Converts files between git's stored form and a checkout's: filters, line ends, `ident` and encodings.

    Any thread may use it. What cannot be converted raises ConversionError.
    """

    def __init__(self, repository: Path, read: Callable[[str], bytes], checkout: Path | None) -> None:
        """With no `checkout`, as on a cluster's node, no filter is defined."""
        self.conventions, self._read = load_conventions(repository), read
        scratch = repository.parent / "work"  # A run removes it at each start and end.
        self.attributes = Attributes(self.conventions, read, scratch)
        names = self.attributes.filter_names
        self.filters = read_filters(checkout, names) if checkout and names else {}
        self._converter = Converter(self.conventions, self.filters, checkout, scratch)
        self._lfs_filters = {name for name, each in self.filters.items() if lfs.is_lfs(each)}
        self._lfs = lfs.LfsObjects(checkout, repository) if checkout and self._lfs_filters else None
        self._cache: OrderedDict[_Key, bytes] = OrderedDict()
        self._cached_bytes = 0
        self._caching = threading.Lock()
        self._clear_texts: dict[str, str] = {}
        """The path of each filtered file that was checked out, by the id that its clear text would have."""

    def filter_of(self, path: str) -> str:
        """The name of the file's filter, which is the same in every tree of a run."""
        found = self.attributes.filter_names and self.attributes.on_checkout(None, [path]).get(path)
        return found.filter if found else ""

    def treatments(self, entry_of: Lookup | None, files: Mapping[str, Entry | None]) -> dict[str, Treatment]:
        """The treatments of those `files` that may look otherwise than they are stored."""
        regular = [path for path, entry in files.items() if entry and entry.mode in (FILE, EXECUTABLE)]
        return self.attributes.on_checkout(entry_of, regular)

    def checked_out(
        self, treatments: Mapping[str, Treatment], files: Mapping[str, Entry]
    ) -> Iterator[tuple[str, bytes]]:
        """The content of each path in `treatments`, in no order."""
        waiting: dict[Treatment, dict[str, bytes]] = defaultdict(dict)
        size = 0
        for path, treatment in treatments.items():
            with self._caching:
                cached = self._cache.get(_key(treatment, files[path].oid, path))
            if cached is not None:
                yield path, cached
            elif (data := self._from_lfs(treatment, blob := self._read(files[path].oid))) is not None:
                yield path, data
            else:
                waiting[treatment][path] = blob
                if (size := size + len(blob)) > _BYTES_A_BATCH:
                    yield from self._check_out(waiting)
                    waiting, size = defaultdict(dict), 0
        yield from self._check_out(waiting)

    def stored(
        self, treatments: Mapping[str, Treatment], files: Mapping[str, bytes], before: Mapping[str, bytes]
    ) -> dict[str, bytes | ConversionError]:
        """The blob for each path in `treatments`, or why there can be none. `before` has the earlier blobs."""
        blobs: dict[str, bytes | ConversionError] = {}
        groups: dict[Treatment, dict[str, bytes]] = defaultdict(dict)
        for path, treatment in treatments.items():
            if cause := self._objection(treatment, files[path]):
                blobs[path] = ConversionError(cause)
            else:
                groups[treatment][path] = files[path]
        for treatment, batch in _batches(groups):
            with suppress(ConversionError):
                if len(batch) > 1:
                    blobs |= self._store(treatment, batch, before)
            for path in batch.keys() - blobs.keys():  # One by one, to find whose fault it is.
                try:
                    blobs |= self._store(treatment, {path: batch[path]}, before)
                except ConversionError as error:
                    blobs[path] = error
        return blobs

    def blob_for(self, tree: Tree | None, path: str, data: bytes) -> bytes:
        with_cr = [path] if b"\r" in data else []
        treatments = self.attributes.on_storing(tree.file if tree else None, [path], with_cr, lambda: None)
        before = {path: self._read(old.oid)} if treatments and tree and (old := tree.file(path)) else {}
        blob = self.stored(treatments, {path: data}, before).get(path, data)
        if isinstance(blob, ConversionError):
            raise blob
        return blob

    def source_of(self, oid: str) -> str:
        """The filtered file whose clear text a blob with this id would give away, if any."""
        return self._clear_texts.get(oid, "")

    def may_convert(self, tree: Tree, files: Files) -> bool:
        """Whether checking these out may take git. Finding that out does not."""
        return self.attributes.may_matter_on_checkout(tree.file, files)

    def restyled(self, before: Tree, after: Tree) -> Files:
        """The files of `after` that its attributes may give another look than those of `before`."""
        entries: Files = dict(after.walk())
        old, new = (self.treatments(tree.file, entries) for tree in (before, after))
        return {path: entries[path] for path in old.keys() | new.keys() if old.get(path) != new.get(path)}

    def lacking_lfs_objects(self, treatments: Mapping[str, Treatment], files: Mapping[str, Entry]) -> list[str]:
        blobs = ((path, self._read(files[path].oid)) for path in self.in_lfs(treatments))
        return [path for path, blob in blobs if self._lfs and lfs.is_pointer(blob) and not self._lfs.find(blob)]

    def in_lfs(self, treatments: Mapping[str, Treatment]) -> Collection[str]:
        return [path for path, each in treatments.items() if each.filter in self._lfs_filters]

    def restore_lfs_objects(self) -> None:
        if self._lfs:
            self._lfs.restore()

    def _from_lfs(self, treatment: Treatment, blob: bytes) -> bytes | None:
        """An LFS file's content. One whose object is not on this machine is a pointer in the user's checkout too."""
        if not self._lfs or treatment.filter not in self._lfs_filters:
            return None
        if not (file := self._lfs.find(blob)):
            return blob
        return None if lfs.needs_filter(blob) else file.read_bytes()

    def _check_out(self, groups: Mapping[Treatment, Mapping[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        for treatment, batch in _batches(groups):
            files = self._converter.check_out(treatment, {_own_path(path): blob for path, blob in batch.items()})
            for path, blob in batch.items():
                data = files[_own_path(path)]
                self._remember(_key(treatment, make_object(BLOB, blob).oid, path), data)
                if treatment.filter and data != blob and len(data) >= _SHORTEST_SECRET:
                    self._clear_texts[make_object(BLOB, data).oid] = path
                yield path, data

    def _store(self, treatment: Treatment, batch: Mapping[str, bytes], before: Mapping[str, bytes]) -> dict[str, bytes]:
        made = self._converter.store(treatment, {_own_path(path): data for path, data in batch.items()}, before)
        blobs = {path: made[_own_path(path)] for path in batch}
        if self._lfs and treatment.filter in self._lfs_filters:
            for blob in blobs.values():
                self._lfs.keep(blob)
        elif treatment.filter:  # A blob that cannot be checked out would stop every later workspace.
            list(self._check_out({treatment: blobs}))
        return blobs

    def _objection(self, treatment: Treatment, data: bytes) -> str:
        if treatment.filter and treatment.filter not in self.filters:
            return f"it must be stored through git's filter `{treatment.filter}`, which is not set up on this machine"
        encoding = treatment.encoding.upper().replace("-", "")
        # Git would take UTF-8 for that encoding, and store other letters than were meant.
        is_telling = not data.isascii() or encoding.startswith(("UTF16", "UTF32"))
        if encoding not in ("", "UTF8") and data and is_telling and _is_utf8_text(data):
            return f"it is in UTF-8, and .gitattributes asks for {treatment.encoding}; convert it with iconv"
        return ""

    def _remember(self, key: _Key, data: bytes) -> None:
        with self._caching:
            self._cached_bytes += len(data) - len(self._cache.get(key, b""))
            self._cache[key] = data
            while self._cached_bytes > _BYTES_CACHED:
                self._cached_bytes -= len(self._cache.popitem(last=False)[1])


def _key(treatment: Treatment, oid: str, path: str) -> _Key:
    return treatment, oid, _own_path(path) if treatment.filter else ""


def _own_path(path: str) -> str:
    """The path that a filter is told. For a conflict's incoming side, it is that of the file itself."""
    return path.removesuffix(INCOMING) if path.rpartition("/")[2].removesuffix(INCOMING).strip(".") else path


def _batches(groups: Mapping[Treatment, Mapping[str, bytes]]) -> Iterator[tuple[Treatment, Mapping[str, bytes]]]:
    """The files in batches for git. Two versions of one file cannot be in one batch."""
    for treatment, files in groups.items():
        yield from ((treatment, {path: data}) for path, data in files.items() if INCOMING in path)
        if rest := {path: data for path, data in files.items() if INCOMING not in path}:
            yield treatment, rest


def _is_utf8_text(data: bytes) -> bool:
    return b"\0" not in data and data.decode(errors="replace").encode() == data
