// RUN: clc-opt %s --split-input-file --verify-diagnostics --clc-lower-persistent-loop | filecheck %s

// expected-error @+1 {{'clc.sm_idd' op}}
%0 = "clc.sm_idd"() : () -> i32

// -----

// expected-error @below {{unknown dialect}}
"other.op"() : () -> ()

// -----

func.func @redefined() {
  // expected-note @below {{previously defined here}}
  %0 = arith.constant 0 : i32
  %0 = arith.constant 1 : i32
  // expected-error-re @above {{redefinition of SSA value '%{{[0-9]+}}'}}
  return
}

// -----

// An error from a pass.
gpu.module @kernels {
  gpu.func @untargeted() kernel { // expected-error {{has no target}}
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}

// -----

// CHECK: func.func @after_the_failures
func.func @after_the_failures() {
  return
}
