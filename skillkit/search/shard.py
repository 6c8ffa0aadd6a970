"""One tantivy index, on disk or in memory, and the queries that it answers.

tantivy's own BM25 is not used. Its statistics include deleted documents until a merge, so a ranking
would depend on the history of the cache. Each matching clause scores a constant integer instead,
which gives the same sum in any shard.
"""

from collections.abc import Iterable, Set
from pathlib import Path

from tantivy import DocAddress, Document, Index, Occur, Query, Schema, SchemaBuilder

from skillkit.filesystem import MIB
from skillkit.search.analyzer import TERM_ANALYZER, WORD_ANALYZER
from skillkit.search.fields import TERM_FIELDS, SkillText

type Entry = tuple[int, SkillText, dict[str, str]]  # A key, the stored text, each field's text.

_WRITER_BYTES_PER_THREAD = 64 * MIB
_EVERY_DOCUMENT = "*"  # A keyword of all documents, whose frequency reveals deleted ones.


def _build_schema() -> Schema:
    builder = SchemaBuilder().add_unsigned_field("key", indexed=True, fast=True)
    builder.add_text_field("keyword", tokenizer_name="whitespace", index_option="basic")
    builder.add_bytes_field("stored", stored=True)
    for field in TERM_FIELDS:
        builder.add_text_field(field, tokenizer_name="terms", index_option="basic")
    builder.add_text_field("word", tokenizer_name="words", index_option="basic")
    return builder.build()


_SCHEMA = _build_schema()


def build_term_query(field: str, term: str, score: int = 1) -> Query:
    """Return a query that gives `score` to each document with `term` in `field`."""
    return Query.const_score_query(Query.term_query(_SCHEMA, field, term, "basic"), score)


def build_sum_query(queries: Iterable[Query]) -> Query:
    """Return a query that matches what any of `queries` does, with the sum of their scores."""
    return Query.boolean_query([(Occur.Should, query) for query in queries])


def build_key_query(keys: Iterable[int]) -> Query:
    """Return a query that matches the documents with `keys`, with a score of zero."""
    return Query.const_score_query(Query.term_set_query(_SCHEMA, "key", list(keys)), 0)


class Shard:
    """A view of an index that other processes' writes do not change.

    Without `directory` the index is in memory. Methods raise `ValueError` or `OSError` if the
    index cannot be read or written.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self._index = Index(_SCHEMA, str(directory) if directory else None)
        self._index.register_tokenizer("terms", TERM_ANALYZER)
        self._index.register_tokenizer("words", WORD_ANALYZER)
        self._index.config_reader("manual")
        self._open_searcher()

    def update(self, deleted_keys: Set[int], entries: Iterable[Entry], thread_count: int) -> None:
        """Delete the documents with `deleted_keys`, add `entries` and commit."""
        writer = self._index.writer(_WRITER_BYTES_PER_THREAD * thread_count, thread_count)
        try:
            if deleted_keys:
                writer.delete_documents_by_query(build_key_query(deleted_keys))
            for key, stored_text, fields in entries:
                document = Document()
                document.add_unsigned("key", key)
                document.add_text("keyword", _EVERY_DOCUMENT)
                document.add_bytes("stored", "\n".join(stored_text).encode())
                for field, text in fields.items():
                    document.add_text(field, text)
                writer.add_document(document)
            writer.commit()
        finally:
            writer.wait_merging_threads()
        self._index.reload()
        self._open_searcher()

    def hide_documents(self, keys: Set[int]) -> None:
        """Exclude the documents with `keys` from counts and results, without writing."""
        self._hidden_query = build_key_query(keys) if keys else None

    def count_documents(self, field: str, term: str) -> int:
        """Return the number of documents that have `term` in `field`."""
        count = self._searcher.doc_freq(field, term)
        # That count includes hidden documents, and deleted ones until a merge.
        if count and (self._hidden_query or self._has_deletions):
            query = self._exclude_hidden(build_term_query(field, term))
            count = self._searcher.search(query, 1).count  # type: ignore[attr-defined]
        return count

    def list_words(self) -> list[str]:
        """Return the terms of the `word` field, also those of deleted documents."""
        return [term for term, _ in self._searcher.terms_with_prefix("word", "")]

    def search(self, query: Query, limit: int) -> dict[int, float]:
        """Return the scores, by key, of the top `limit` matches and of those tied with the last."""
        query = self._exclude_hidden(query)
        hit_limit = 2 * limit
        while True:
            hits = self._searcher.search(query, hit_limit, count=False).hits
            if len(hits) < hit_limit or hits[-1][0] < hits[limit - 1][0]:
                break
            hit_limit *= 8
        keys = self._read_keys([address for _, address in hits])
        return dict(zip(keys, (score for score, _ in hits), strict=True))

    def read_text(self, key: int) -> SkillText:
        """Return the stored text of the document with `key`."""
        return SkillText(
            *self._searcher.doc(self._addresses[key])["stored"][0].decode().split("\n")
        )

    def _exclude_hidden(self, query: Query) -> Query:
        return query.and_must_not_match(self._hidden_query) if self._hidden_query else query

    def _read_keys(self, addresses: list[DocAddress]) -> list[int]:
        return self._searcher.fast_field_values("key", addresses)  # type: ignore[return-value]

    def _open_searcher(self) -> None:
        self._searcher = self._index.searcher()
        self._hidden_query = None
        document_count = self._searcher.num_docs
        result = self._searcher.search(Query.all_query(), document_count + 1, count=False)
        addresses = [address for _, address in result.hits]
        self._addresses = dict(zip(self._read_keys(addresses), addresses, strict=True))
        self._has_deletions = self._searcher.doc_freq("keyword", _EVERY_DOCUMENT) != document_count
        self.keys = self._addresses.keys()  # Including those of hidden documents.
