import pytest

import fmridecode as fd
from tests.support.studies import RAW, coded_study


@pytest.mark.slow
@pytest.mark.parametrize("feed", ["generator", "keras_dataset", "tf_dataset"])
def test_fit_skips_no_step(feed):
    train, validation, _ = fd.open_study(coded_study("d", 5), hrf_delay=0, **RAW).split()
    with train.flow(8, shuffle=True) as flow, validation.flow(4) as held_out:
        model = fd.build_model("3d", flow.sample_shape, 2)
        import keras

        class Count(keras.metrics.Sum):
            def update_state(self, y_true, y_pred, sample_weight=None):
                super().update_state(y_true)

        model.compile("adam", "categorical_crossentropy", metrics=[Count(name="seen")])
        steps = {"steps_per_epoch": len(flow), "validation_steps": len(held_out)}
        validated = []
        history = model.fit(
            getattr(flow, feed)(),
            validation_data=getattr(held_out, feed)(),
            epochs=3,
            verbose=0,
            callbacks=[
                keras.callbacks.LambdaCallback(
                    on_test_batch_end=lambda n, logs: validated.append(n)
                )
            ],
            **(steps if feed == "generator" else {}),
        ).history
    assert history["seen"] == [45] * 3
    assert int(model.optimizer.iterations) == 3 * 6
    assert validated == [0, 1, 2, 3] * 3
    assert history["val_seen"] == [15] * 3


def test_the_keras_dataset_has_a_new_order_each_epoch():
    with fd.open_study(coded_study("d"), **RAW).flow(shuffle=True) as flow:
        dataset = flow.keras_dataset()
        first, again = dataset[0][0], dataset[0][0]
        dataset.on_epoch_end()
        assert (first == again).all()
        assert (first != dataset[0][0]).any()
