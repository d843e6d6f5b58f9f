from pathlib import Path

import pytest

BAD = "oops"
UNKNOWN = "{{custom op 'oops' is unknown}}"


@pytest.fixture
def verify(clc_opt):
    def verify(text, flag="--verify-diagnostics"):
        Path("in.mlir").write_bytes(text.encode())
        return clc_opt(flag, "in.mlir")

    return verify


@pytest.mark.parametrize(
    "text",
    [
        f"{BAD} // expected-error {UNKNOWN}",
        f"// expected-error@+2{UNKNOWN}\n\n{BAD}",
        f"{BAD}\n// expected-error @-1 {UNKNOWN}",
        f"\ufeff// expected-error @below {UNKNOWN}  \r\n{BAD}\r\n",
        f"{BAD}\n// expected-error @above {UNKNOWN}",
        BAD + " // expected-error-re {{op '{{o+ps|x}}' is unknown (tried}}",
    ],
)
def test_agreement(verify, text):
    assert verify(text) == (0, b"", "")


@pytest.mark.parametrize(
    "text, complaint",
    [
        (BAD, "in.mlir:1:1: error: unexpected error: custom op 'oops'"),
        ("// expected-error {{x}}", 'in.mlir:1:4: error: expected error "x" was not produced'),
        (f"// expected-error @+2 {UNKNOWN}\n{BAD}", "was not produced"),
        (f"// expected-error @above {UNKNOWN}", "was not produced"),
        (f"{BAD} // expected-warning {UNKNOWN}", "emitted when expecting a 'warning'"),
        (BAD + " // expected-error {{o.ps}}", "unexpected error"),
        ("// expected-error-re {{a {{(}}}}", "in.mlir:1:4: error: invalid regular expression"),
        ("// expected-error-re {{a {{b}}", "has no closing"),
        (
            "func.func private @f()\nfunc.func private @f() // expected-error {{redefinition}}",
            "in.mlir:1:1: error: unexpected note",
        ),
    ],
)
def test_disagreement(verify, text, complaint):
    result = verify(text)
    assert result.status == 1
    assert complaint in result.err


def test_only_expected(verify):
    flag = "--verify-diagnostics=only-expected"
    assert verify(BAD, flag).status == 0
    assert verify(BAD + " // expected-error {{other}}", flag).status == 1


def test_remarks_of_a_pass(clc_opt):
    Path("in.mlir").write_text("""
        module attributes {transform.with_named_sequence} { // expected-remark {{hello}}
          transform.named_sequence @__transform_main(%top: !transform.any_op {transform.readonly}) {
            transform.debug.emit_remark_at %top, "hello" : !transform.any_op
            transform.yield
          }
        }""")
    plain = clc_opt("in.mlir", "--transform-interpreter")
    assert (plain.status, plain.err.splitlines()[0]) == (0, "in.mlir:2:9: remark: hello")
    verified = clc_opt("in.mlir", "--transform-interpreter", "--verify-diagnostics")
    assert (verified.status, verified.err) == (0, "")
