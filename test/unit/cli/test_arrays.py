import ml_dtypes
import numpy as np
import pytest

from clc_passes.cli.arrays import make_argument
from clc_passes.cli.tool import UsageError
from clc_passes.contract.signature import MemrefParameter, PointerParameter, ScalarParameter

POINTER = PointerParameter("!llvm.ptr", 1)


def memref(element, *shape):
    return MemrefParameter("memref", 1, element, shape, None, 0)


def make(text, parameter):
    return make_argument(str(text), parameter, np.random.default_rng(0))


@pytest.mark.parametrize(
    "text, type_, value",
    [("-1e-3", "f32", -0.001), ("0xff", "i8", 255), ("010", "index", 10), ("true", "i1", 1)],
)
def test_scalars(text, type_, value):
    assert make(text, ScalarParameter(type_)) == value


@pytest.mark.parametrize(
    "text, parameter, expected",
    [
        ("zeros:0", memref("f32", None), np.zeros(0, "float32")),
        ("ones", memref("f16", 2, 3), np.ones((2, 3), "float16")),
        ("2.5", memref("f64"), np.array(2.5)),
        ("arange:2x3", memref("i32", None, 3), np.arange(6, dtype="int32").reshape(2, 3)),
        ("0.5:2", memref("bf16", None), np.full(2, 0.5, ml_dtypes.bfloat16)),
        ("255,-1, 7", memref("i8", None), np.array([-1, -1, 7], "int8")),
        ("7,", memref("index", None), np.array([7])),
        ("1,2,3,4", memref("ui16", 2, 2), np.array([[1, 2], [3, 4]], "uint16")),
        ("true,false", memref("i1", None), np.array([True, False])),
        ("3:2xi16", POINTER, np.full(2, 3, "int16")),
        ("1,2:f32", POINTER, np.array([1, 2], "float32")),
    ],
)
def test_generated(text, parameter, expected):
    np.testing.assert_array_equal(make(text, parameter), expected, strict=True)


def test_random_ranges_include_both_ends():
    assert set(make("-2..1:500", memref("i32", None))) == {-2, -1, 0, 1}
    assert len(set(make("0..255:9999", memref("i8", None)))) == 256
    values = make("random:500", memref("f32", None))
    assert -1 <= values.min() < -0.9 < 0.9 < values.max() <= 1


@pytest.mark.parametrize(
    "text, parameter, message",
    [
        ("1.5", ScalarParameter("i32"), "expected an integer, found '1.5'"),
        ("1,5", ScalarParameter("f32"), "expected a number, found '1,5'"),
        ("256", ScalarParameter("i8"), "does not fit in int8"),
        ("1e9", ScalarParameter("f16"), "does not fit in float16"),
        ("arange:300", memref("i8", None), "299 does not fit in int8"),
        ("zero:4", memref("f32", None), "did you mean 'zeros'?"),
        ("data/x.csv", memref("f32", None), "is no .npy file"),
        ("zeros", memref("f32", None), "needs a shape"),
        ("zeros:4,4", memref("f32", None), "expected a shape"),
        ("zeros:4xf33", POINTER, "did you mean 'f32'?"),
        ("zeros:4", POINTER, "no element type"),
        ("zeros:4xf16", memref("f32", None), "holds float16"),
        ("zeros:99999999999", memref("f32", None), "larger than 16 GiB"),
        ("5..1:4", memref("f32", None), "LOW <= HIGH"),
        ("1,2,3", memref("f32", 4), "takes 4 values, found 3"),
        ("gone.npy", memref("f32", None), "No such file"),
    ],
)
def test_refusals(text, parameter, message):
    with pytest.raises(UsageError) as error:
        make(text, parameter)
    assert message in str(error.value)


@pytest.mark.parametrize(
    "element, resave",
    [
        ("f32", lambda it: np.asfortranarray(it, "float32")),
        ("f32", lambda it: it.astype(">f4")),
        ("i8", lambda it: it.astype("uint8")),
        ("bf16", lambda it: it.astype(ml_dtypes.bfloat16)),
        ("f8E4M3FN", lambda it: it.astype(ml_dtypes.float8_e4m3fn)),
    ],
)
def test_files_as_people_save_them(tmp_path, element, resave):
    values = np.arange(6).reshape(2, 3)
    np.save(path := tmp_path / "my größe: 1,2.npy", resave(values))
    array = make(path, memref(element, None, None))
    assert array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative
    assert array.astype("float64").tolist() == values.tolist()


def test_an_empty_array_in_a_file(tmp_path):
    np.save(path := tmp_path / "x.npy", np.zeros((0, 3), "float32"))
    assert make(path, memref("f32", None, 3)).shape == (0, 3)


def test_bad_files(tmp_path):
    np.save(path := tmp_path / "x.npy", np.zeros(8))
    with pytest.raises(UsageError, match=r"holds float64; save it with .astype\('float32'\)"):
        make(path, memref("f32", None))
    whole = path.read_bytes()
    for content in (b"", b"1,2,3\n", whole[:20], whole[:-1], whole.replace(b"(8,)", b"(8, ")):
        path.write_bytes(content)
        with pytest.raises(UsageError, match="cut short or is no"):
            make(path, memref("f64", None))
    np.save(path, np.array([{}]))
    with pytest.raises(UsageError, match="of numbers"):
        make(path, POINTER)
