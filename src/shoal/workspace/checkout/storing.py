from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from shoal.core.work import EXECUTABLE, FILE, Entry
from shoal.git.attributes import Lookup, Treatment
from shoal.git.command import git
from shoal.git.conversion import is_attributes
from shoal.git.converter import ConversionError
from shoal.git.objects import BLOB, make_object
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.workspace.checkout.scan import LongScanError, Scan, folders_of

_FILTERS_ARE_FIXED = "only the user may add, change or remove its lines on filters; put those back as they were"


@dataclass
class BlobConversion:
    """The conversion of the files that a scan has read into blobs, as the user's own `git add` would do it."""

    store: Store
    base: Tree
    last_seen: Lookup
    hurried: bool
    """Raise LongScanError rather than wait for git."""
    oids: dict[str, str] = field(default_factory=dict)
    blobs: dict[str, bytes] = field(default_factory=dict)
    """The blobs that the store may lack, by id."""
    refused: dict[str, str] = field(default_factory=dict)
    in_stored_form: set[str] = field(default_factory=set)
    """Filtered files that git in the sandbox, which has no filter, has written as they are stored."""

    def finish(self, scan: Scan, vanished: Collection[str]) -> None:
        """Give the scan its blobs, and take from it what cannot be stored. `vanished` is gone besides `scan.gone`."""
        gone = {*scan.gone, *vanished} - scan.read.keys() - scan.unsaved.keys()
        for path in filter(is_attributes, gone):
            if not self.store.conversion.attributes.keeps_filters(path, b""):
                self.refused |= dict.fromkeys([path, *(folders_of([path]) & scan.read.keys())], _FILTERS_ARE_FIXED)

        def entry_of(path: str) -> Entry | None:
            if path in self.oids:
                return Entry(FILE, self.oids[path])
            return None if path in gone else self.last_seen(path)

        self._take(self.last_seen, {path: data for path, data in scan.contents.items() if is_attributes(path)})
        self._take(entry_of, {path: data for path, data in scan.contents.items() if not is_attributes(path)})
        for path, oid in self.oids.items():
            known = scan.read[path]
            scan.read[path] = known._replace(entry=Entry(known.entry.mode, oid))
        for path, cause in self.refused.items():
            scan.read.pop(path, None)
            scan.gone.discard(path)
            scan.unsaved[path] = cause
        scan.blobs += self.blobs.values()
        scan.contents = {}

    def _before_git(self) -> None:
        if self.hurried:
            raise LongScanError

    def _take(self, entry_of: Lookup, files: Mapping[str, bytes]) -> None:
        """Convert `files`. `entry_of` gives the files that hold the attributes."""
        if not files:
            return
        conversion = self.store.conversion
        with_cr = {path for path, data in files.items() if b"\r" in data}
        treatments = conversion.attributes.on_storing(entry_of, files, with_cr, self._before_git)
        if treatments:
            self._before_git()
            self._recognise(treatments, files)
        new = {path: each for path, each in treatments.items() if path not in self.oids}
        before = {path: self.store.read(old.oid) for path in new if (old := _regular(self.base.file(path)))}
        converted = conversion.stored(new, files, before)
        for path in files.keys() - self.oids.keys():
            blob = converted.get(path, files[path])
            if isinstance(blob, ConversionError):
                self.refused[path] = str(blob)
            elif is_attributes(path) and not conversion.attributes.admit(path, blob):
                self.refused[path] = _FILTERS_ARE_FIXED
            else:
                self._accept(path, blob, is_filtered=path in treatments and bool(treatments[path].filter))

    def _accept(self, path: str, blob: bytes, is_filtered: bool) -> None:
        oid = make_object(BLOB, blob).oid
        is_new = all(not entry or entry.oid != oid for entry in (self.last_seen(path), self.base.file(path)))
        if is_new and not is_filtered and (source := self.store.conversion.source_of(oid)):
            self.refused[path] = f"it is the clear text of {source}, which git stores only through a filter"
            return
        self.oids[path] = oid
        if is_new:
            self.blobs[oid] = blob

    def _recognise(self, treatments: Mapping[str, Treatment], files: Mapping[str, bytes]) -> None:
        """Give a file the known blob that it looks like. Many filters never give the same blob twice."""
        filtered = [path for path, each in treatments.items() if each.filter]
        self._match(treatments, files, {path: self.base.file(path) for path in treatments})
        self._match(treatments, files, {path: self.last_seen(path) for path in filtered})
        raw = {path: Entry(FILE, make_object(BLOB, files[path]).oid) for path in filtered if path not in self.oids}
        versions = {path: entry for path, entry in raw.items() if self._is_a_version(path, entry.oid)}
        for path, data in self.store.conversion.checked_out({path: treatments[path] for path in versions}, versions):
            if data != files[path]:
                self.oids[path] = versions[path].oid
                self.in_stored_form.add(path)

    def _match(
        self, treatments: Mapping[str, Treatment], files: Mapping[str, bytes], known: Mapping[str, Entry | None]
    ) -> None:
        entries = {path: entry for path, each in known.items() if path not in self.oids and (entry := _regular(each))}
        # What `setup` wrote is known, and was never saved.
        entries = {path: entry for path, entry in entries.items() if self.store.has(entry.oid)}
        for path, data in self.store.conversion.checked_out({path: treatments[path] for path in entries}, entries):
            if data == files[path]:
                self.oids[path] = entries[path].oid

    def _is_a_version(self, path: str, oid: str) -> bool:
        """Whether the file at `path` was ever stored as this blob."""
        if not self.store.has(oid):
            return False
        if any(entry and entry.oid == oid for entry in (self.base.file(path), self.last_seen(path))):
            return True
        search = "log", "--all", "-1", "--format=%H", f"--find-object={oid}", "--", f":(literal){path}"
        return bool(git(self.store.path, *search))


def _regular(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.mode in (FILE, EXECUTABLE) else None
