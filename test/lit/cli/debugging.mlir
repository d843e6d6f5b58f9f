// RUN: clc-opt %s --cse --clc-verify --canonicalize --mlir-print-ir-before=cse --mlir-print-ir-after=clc-verify,canonicalize --dump-pass-pipeline --mlir-timing -o /dev/null 2>&1 | filecheck %s

// CHECK: Pass Manager with 3 passes:
// CHECK: // -----// IR Dump Before CSE (cse) //----- //
// CHECK: arith.addi
// CHECK: arith.addi
// CHECK-NOT: IR Dump After CSE
// CHECK: // -----// IR Dump After Verify (clc-verify) //----- //
// CHECK: // -----// IR Dump After Canonicalizer (canonicalize) //----- //
// CHECK: Execution time report
// CHECK: %) Parser
// CHECK: %) cse
// CHECK: (100.0%) Total
func.func @twice(%x: i32) -> (i32, i32) {
  %a = arith.addi %x, %x : i32
  %b = arith.addi %x, %x : i32
  return %a, %b : i32, i32
}
