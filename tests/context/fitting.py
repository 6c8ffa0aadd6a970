"""Fitting a test conversation, with the result checked against its provider's rules."""

from contextlib import suppress

from skillkit import Allocator, DoesNotFitError
from tests.context.validity import assert_valid


def fit_conversation(conversation, window, **options):
    body = conversation.build_body()
    fit = Allocator(window=window, reserve=0, **options).fit(body)
    assert_valid(conversation.format, fit.request, body)
    assert fit.tokens <= window
    return fit


def fit_each_window(conversation, windows):
    """Return the fit for each of `windows` that holds the required content."""
    fits = []
    for window in windows:
        with suppress(DoesNotFitError):
            fits.append(fit_conversation(conversation, window))
    assert fits
    return fits
