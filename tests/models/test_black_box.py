import pickle
import sys
from pathlib import Path

import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageDraw

from leakgauge.config import AuditOptions
from leakgauge.errors import InputError, Problems
from leakgauge.models.checkpoints.loading import load_target
from leakgauge.models.network import probe_images
from leakgauge.models.stated import Stated
from leakgauge.planning.inputs import with_local_copies
from leakgauge.service.landing import find_checkpoints, kept_copy, take_copy
from leakgauge.store import open_place

WEIGHT = torch.randn(3 * 8 * 8, 4, generator=torch.Generator().manual_seed(0))
IMAGES = probe_images((8, 8), 5)
EXPECTED = IMAGES.flatten(1) @ WEIGHT
PLAIN = Stated(mean=(0.0,), std=(1.0,), names=list("abcd"))


def linear(path, batch="n", last=False, pixels=False, outputs=("scores",), external=False):
    pytest.importorskip("onnxruntime")
    nodes = [
        helper.make_node("Cast", ["image"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["real"], ["planes"], perm=[0, 3, 1, 2] if last else [0, 1, 2, 3]),
        helper.make_node("Flatten", ["planes"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weight"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["label"], axis=1, keepdims=0),
    ]
    kinds = {"scores": TensorProto.FLOAT, "label": TensorProto.INT64}
    shape = [batch, 8, 8, 3] if last else [batch, 3, 8, 8]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("image", TensorProto.UINT8 if pixels else TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, kinds[name], None) for name in outputs],
        [numpy_helper.from_array(WEIGHT.numpy() / (255 if pixels else 1), "weight")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, save_as_external_data=external, location="weights.data")
    return str(path)


@pytest.mark.parametrize(
    "form",
    [{}, {"batch": 1}, {"batch": 3}, {"last": True}, {"external": True}, {"outputs": ("label", "scores")}],
)
def test_an_onnx_file_gives_the_same_scores_in_every_form(form, tmp_path):
    target = pickle.loads(pickle.dumps(load_target(linear(tmp_path / "m.onnx", **form), None, PLAIN)))
    assert (target.access, target.preprocessing.size) == ("scores", (8, 8))
    assert torch.allclose(target.network(IMAGES), EXPECTED, atol=1e-4)


def test_an_onnx_file_of_whole_pixels_gets_them_unscaled(tmp_path):
    target = load_target(linear(tmp_path / "m.onnx", pixels=True), None, Stated())
    assert torch.allclose(target.network(IMAGES), EXPECTED, atol=0.06)


def test_a_target_that_gives_labels_has_no_more_access_than_that(tmp_path):
    answers = [
        linear(tmp_path / "m.onnx", outputs=("label",)),
        lambda images: (images.flatten(1) @ WEIGHT).argmax(1),
        lambda images: ["abcd"[n] for n in (images.flatten(1) @ WEIGHT).argmax(1)],
    ]
    for model in answers:
        target = load_target(model, None, Stated((8, 8), (0.0,), (1.0,), names=list("abcd")))
        assert (target.access, target.outputs) == ("labels", 4)
        assert torch.equal(target.network(IMAGES).argmax(1), EXPECTED.argmax(1))
        with pytest.raises(InputError, match="--labels"):
            load_target(model, None, Stated((8, 8)))


def test_a_function_passes_no_gradient_and_is_never_taken_for_an_earlier_one():
    one, again = (load_target(lambda x: x.flatten(1) @ WEIGHT, None, Stated((8, 8))) for _ in range(2))
    assert not one.network(IMAGES.clone().requires_grad_()).requires_grad
    assert one.sha256 == again.sha256 and one.digest != again.digest


def test_without_onnxruntime_the_message_names_the_python_that_has_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (tmp_path / "m.onnx").write_bytes(b"any model")
    with pytest.raises(InputError, match=r"under Python 3\.14"):
        load_target(str(tmp_path / "m.onnx"), None, PLAIN)


def test_a_damaged_onnx_file_is_refused(tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "m.onnx").write_bytes(b"not a model")
    with pytest.raises(InputError, match="cannot be read as ONNX"):
        load_target(str(tmp_path / "m.onnx"), None, PLAIN)


def test_the_published_mnist_model_reads_a_drawn_digit(real_data):
    pytest.importorskip("onnxruntime")
    target = load_target(str(real_data / "checkpoints/mnist.onnx"), None, PLAIN)
    zero, one = Image.new("RGB", (28, 28)), Image.new("RGB", (28, 28))
    ImageDraw.Draw(zero).ellipse((8, 4, 20, 24), outline="white", width=3)
    ImageDraw.Draw(one).line((15, 4, 13, 24), "white", 3)
    assert target.predict([zero, one], torch.device("cpu")).argmax(1).tolist() == [0, 1]


def test_one_probability_is_two_classes_from_a_function_and_from_an_ensemble():
    class Ensemble(torch.nn.Module):
        def forward(self, images):
            return (images.flatten(1) @ WEIGHT / 10).sigmoid().mean(1)

    for model in Ensemble(), lambda images: Ensemble()(images).numpy():
        target = load_target(model, None, Stated((8, 8), (0.0,), (1.0,)))
        assert torch.allclose(target.network(IMAGES).softmax(1)[:, 1], Ensemble()(IMAGES), atol=1e-5)


class Projecting(torch.nn.Module):
    def __init__(self, order):
        super().__init__()
        self.head, self.project, self.order = torch.nn.Linear(192, 4), torch.nn.Linear(192, 16), order

    def forward(self, images):
        return (self.head(images.flatten(1)), self.project(images.flatten(1)))[:: self.order]


@pytest.mark.parametrize("order", [1, -1])
def test_the_logits_are_found_beside_a_projection_by_the_number_of_classes(order):
    module, named = Projecting(order), Stated((8, 8), (0.0,), (1.0,), names=list("abcd"))
    for model in module, lambda images: module(images):
        assert torch.allclose(
            load_target(model, None, named).network(IMAGES), module.head(IMAGES.flatten(1)), atol=1e-5
        )
    with pytest.raises(InputError, match=r"4 and 16 values.*--labels"):
        load_target(module, None, Stated((8, 8)))


@pytest.mark.parametrize("names", ["{0: 'a', 1: 'b', 2: 'c', 3: 'd'}", '["a", "b", "c", "d"]', "a,b,c,d"])
def test_class_names_and_the_accuracy_come_from_onnx_metadata(names, tmp_path):
    model = onnx.load(path := linear(tmp_path / "m.onnx"))
    helper.set_model_props(model, {"names": names, "held_out_accuracy": "0.9"})
    onnx.save(model, path)
    target = load_target(path, None, Stated())
    assert (target.labels, target.held_out_accuracy) == (list("abcd"), 0.9)


def test_onnx_weights_in_another_file_count_in_the_hash_and_travel_with_the_model(address, tmp_path):
    path, watched, store = (
        linear(tmp_path / "m.onnx", external=True),
        open_place(address),
        open_place(str(tmp_path / "store")),
    )
    watched.upload("run/m.onnx", Path(path))
    assert find_checkpoints(watched)[0].may_be_unfinished()
    watched.upload("run/weights.data", tmp_path / "weights.data")
    (landed,) = find_checkpoints(watched)
    assert not landed.may_be_unfinished()

    by_hand = load_target(path, None, PLAIN)
    fetched = with_local_copies(AuditOptions(model=f"{address}/run/m.onnx"), Problems()).model
    with kept_copy(watched, landed.name, take_copy(landed, store), store) as copy:
        assert {load_target(str(file), None, PLAIN).sha256 for file in (copy, fetched)} == {by_hand.sha256}
    (tmp_path / "weights.data").write_bytes(WEIGHT.neg().numpy().tobytes())
    assert load_target(path, None, PLAIN).sha256 != by_hand.sha256


@pytest.mark.parametrize(("last", "width"), [(torch.nn.Sigmoid(), 1), (torch.nn.Softmax(1), 4)])
def test_a_confident_onnx_file_is_read_before_its_probabilities_round(last, width, tmp_path):
    pytest.importorskip("onnxruntime")
    layer = torch.nn.Linear(3 * 8 * 8, width, bias=False)
    layer.weight.data = 100 * WEIGHT.T[:width].contiguous()
    module = torch.nn.Sequential(torch.nn.Flatten(), layer, last).eval()
    torch.onnx.export(module, (IMAGES,), tmp_path / "m.onnx", verbose=False)
    logits = load_target(str(tmp_path / "m.onnx"), None, Stated(mean=(0.0,), std=(1.0,))).network(IMAGES)
    margins = logits[:, 1] - logits[:, 0]
    expected = EXPECTED[:, 0] if width == 1 else EXPECTED[:, 1] - EXPECTED[:, 0]
    assert torch.allclose(margins, 100 * expected, atol=0.1)
