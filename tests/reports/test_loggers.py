from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata


def test_runs_with_and_without_a_backbones_score_name_the_same_hparams_columns(train):
    columns = []
    for backbone in ("mlp", "none"):
        run = train("data=iris", f"backbone={backbone}", "trainer.max_epochs=2")
        events = EventAccumulator(str(run["folder"])).Reload()
        table = metadata.parse_experiment_plugin_data(events.PluginTagToContent("hparams")[metadata.EXPERIMENT_TAG])
        columns.append([info.name for info in table.hparam_infos] + [info.name.tag for info in table.metric_infos])
        assert [round(event.value, 5) for event in events.Scalars("head/test_accuracy")] == [
            round(run["head/test_accuracy"], 5)
        ]
    assert columns[0] == columns[1] and {"S", "i", "backbone/test_accuracy"} < set(columns[0])
