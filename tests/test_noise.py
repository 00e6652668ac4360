import logging
import warnings

from elmhead.noise import hushed


def test_only_known_noise_is_hidden_and_the_rest_takes_one_line(caplog):
    caplog.set_level(logging.INFO)
    with warnings.catch_warnings(record=True, action="always") as caught, hushed():
        for message in ("GPU available but not used. Set it.", "Look\n  here", "Look\n  here"):
            warnings.warn(message, stacklevel=1)
        lines = [warnings.formatwarning(one.message, one.category, one.filename, one.lineno) for one in caught]
        logging.getLogger("pytorch_lightning.new").info("Progress")
        logging.getLogger("timm.new").warning("Look\n%s", "there")
        logging.getLogger("mine").info("My own")
    assert lines == ["Warning: Look here\n"] and caplog.messages == ["Warning: Look there", "My own"]


def test_warnings_and_logging_are_put_back():
    logger = logging.getLogger("a_library")

    def state():
        hooks = warnings.showwarning, warnings.formatwarning, logging.getLogRecordFactory()
        return list(warnings.filters), hooks, logger.level, list(logger.handlers), logger.propagate

    before = state()
    with hushed():  # as importing Lightning does
        warnings.simplefilter("default", FutureWarning)
        warnings.formatwarning = str
        logger.setLevel(logging.INFO)
        logger.addHandler(logging.StreamHandler())
        logger.propagate = False
    assert state() == before
