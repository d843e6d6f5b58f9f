// RUN: clc-opt %s --split-input-file --verify-diagnostics --clc-make-persistent \
// RUN:   --clc-lower-persistent-loop='strategy=atomic target=sm_90'

gpu.module @kernels {
  gpu.func @inits_a_barrier(%barrier: !llvm.ptr<3>, %count: i32) kernel {
    // expected-error @below {{must run once in a block's life, not once for each tile}}
    nvvm.mbarrier.init %barrier, %count : !llvm.ptr<3>, i32
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @returns_before_a_barrier(%n: index) kernel {
    %i = gpu.global_id x
    %past = arith.cmpi uge, %i, %n : index
    cf.cond_br %past, ^done, ^work
  ^done:
    gpu.return
  ^work:
    // expected-error @below {{some threads may return or pass it by}}
    gpu.barrier
    gpu.return
  }
}

// -----

gpu.module @kernels {
  func.func @tile() -> index {
    // expected-error @below {{is in a function that a persistent kernel calls}}
    %b = gpu.block_id x
    return %b : index
  }
  gpu.func @calls() kernel {
    %b = func.call @tile() : () -> index
    gpu.return
  }
}
