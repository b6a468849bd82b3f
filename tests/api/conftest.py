from tests.api.browser import behind_proxy, browser, page  # noqa: F401
