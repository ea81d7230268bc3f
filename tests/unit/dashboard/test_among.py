"""A page asks for the names of what it refers to, and for no others."""

import uuid

from flowtap.dashboard import paging
from flowtap.model.limits import IDS_IN_A_QUERY


def test_each_id_is_asked_for_once_in_queries_that_fit():
    ids, asked = [str(uuid.uuid4()) for _ in range(IDS_IN_A_QUERY + 1)], []

    def each(id, fields):
        asked.append(len(id))
        return id

    assert list(paging.among(each, [None, "", "a tool"])) == asked == []
    assert list(paging.among(each, iter([*ids, None, *ids]))) == sorted(ids)
    assert asked == [IDS_IN_A_QUERY, 1]
