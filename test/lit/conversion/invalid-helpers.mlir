// RUN: clc-opt %s --clc-lower-helpers --split-input-file --verify-diagnostics

gpu.module @kernels [#nvvm.target<chip = "sm_89">] {
  gpu.func @kernel(%to: !llvm.ptr<1>, %from: !llvm.ptr<3>, %size: i32) kernel {
    // expected-error @below {{needs sm_90 or later, and the target is sm_89; use 'clc.packed_atomic_add'}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = f32}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#rocdl.target<chip = "gfx942">] {
  gpu.func @kernel(%to: !llvm.ptr<1>, %from: !llvm.ptr<3>, %size: i32) kernel {
    // expected-error @below {{needs sm_90 or later, and the target is gfx942}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = f32}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#nvvm.target<chip = "sm_80">] {
  gpu.func @kernel() kernel {
    // expected-error @below {{needs sm_90 or later, and the target is sm_80}}
    "clc.bulk_commit"() : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#rocdl.target<chip = "gfx1201">] {
  gpu.func @kernel() kernel {
    // expected-error @below {{needs sm_90 or later, and the target is gfx1201}}
    "clc.bulk_wait"() : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels [#rocdl.target<chip = "gfx950">] {
  gpu.func @kernel(%response: i128) kernel {
    // expected-error @below {{needs sm_100 or later, and the target is gfx950}}
    %0 = "clc.is_canceled"(%response) : (i128) -> i1
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel() kernel {
    // expected-error @below {{has no target}}
    %0 = "clc.realtime"() : () -> i64
    gpu.return
  }
}

// -----

// expected-error @below {{has an unknown target 'gfx943'; did you mean}}
gpu.module @kernels [#rocdl.target<chip = "gfx943">] {
  gpu.func @kernel() kernel {
    %0 = "clc.sm_id"() : () -> i32
    gpu.return
  }
}

// -----

// expected-error @below {{targets AMD chips of two families}}
gpu.module @kernels [#rocdl.target<chip = "gfx90a">, #rocdl.target<chip = "gfx942">] {
  gpu.func @kernel() kernel {
    %0 = "clc.sm_id"() : () -> i32
    gpu.return
  }
}

// -----

// expected-error @below {{asks for waves of 32, but those of gfx942 have 64 threads}}
gpu.module @kernels [#rocdl.target<chip = "gfx942", features = "+wavefrontsize32">] {
  gpu.func @kernel() kernel {
    %0 = "clc.sm_id"() : () -> i32
    gpu.return
  }
}

// -----

gpu.module @kernels [#nvvm.target<chip = "sm_90">] {
  // expected-error @below {{is in no function; move it into a kernel}}
  %0 = "clc.num_threads"() : () -> i32
}
