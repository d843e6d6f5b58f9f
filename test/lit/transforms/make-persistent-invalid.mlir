// RUN: clc-opt %s --split-input-file --verify-diagnostics --clc-make-persistent \
// RUN:   --clc-lower-persistent-loop='strategy=atomic target=sm_90'

gpu.module @kernels {
  gpu.func @inits_countless_barriers(%barriers: !llvm.ptr<3>, %count: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    scf.for %i = %zero to %count step %one : i32 {
      %barrier = llvm.getelementptr %barriers[%i] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, i64
      // expected-error @below {{must run once in a block's life, not once for each tile}}
      nvvm.mbarrier.init %barrier, %one : !llvm.ptr<3>, i32
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  llvm.func @returns_a_value(%x: f32) -> f32 attributes {gpu.kernel} {
    // expected-error @below {{returns a value, which a tile cannot}}
    llvm.return %x : f32
  }
}

// -----

func.func @not_outlined(%n: index) {
  // expected-error @below {{is not yet a kernel to wrap; run --gpu-kernel-outlining first}}
  gpu.launch blocks(%x, %y, %z) in (%gx = %n, %gy = %n, %gz = %n)
             threads(%i, %j, %k) in (%bx = %n, %by = %n, %bz = %n) {
    gpu.terminator
  }
  return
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
