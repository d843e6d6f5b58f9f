// RUN: clc-opt %s --split-input-file --verify-diagnostics

gpu.module @kernels {
  gpu.func @kernel(%to: !llvm.ptr<1>, %from: !llvm.ptr<3>, %size: i32) kernel {
    // expected-error @below {{has no 'min' of f32; use one of f16, bf16, si32}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "min", type = f32}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%to: !llvm.ptr<1>, %from: !llvm.ptr<3>, %size: i32) kernel {
    // expected-error @below {{has no 'max' of i32; use one of f16, bf16, si32, ui32}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "max", type = i32}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%to: !llvm.ptr<1>, %from: !llvm.ptr<3>, %size: i32) kernel {
    // expected-error @below {{has no 'add' of si64}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = si64}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%to: !llvm.ptr<1>, %from: !llvm.ptr<3>, %size: i32) kernel {
    // expected-error @below {{expects 'kind' to be one of "add"}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "mul", type = f32}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%to: !llvm.ptr<1>, %from: !llvm.ptr<3>, %size: i32) kernel {
    // expected-error @below {{expects 'type' to be a type, such as f32, found "f32"}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = "f32"}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%to: !llvm.ptr<1>, %from: !llvm.ptr<3>, %size: i32) kernel {
    // expected-error @below {{requires attribute 'type'}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add"}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%to: !llvm.ptr<1>, %from: !llvm.ptr<3>) kernel {
    %size = arith.constant 24 : i32
    // expected-error @below {{positive multiple of 16 bytes, found 24}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = f32}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%to: !llvm.ptr<1>, %from: !llvm.ptr<3>) kernel {
    %size = llvm.mlir.constant(-16 : i32) : i32
    // expected-error @below {{positive multiple of 16 bytes, found -16}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = f32}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  llvm.mlir.global internal @stage() {addr_space = 3 : i32, alignment = 4} : !llvm.array<64 x f32>
  gpu.func @kernel(%to: !llvm.ptr<1>, %size: i32) kernel {
    %from = llvm.mlir.addressof @stage : !llvm.ptr<3>
    // expected-error @below {{its source aligned to 16 bytes, but that is in a global aligned to 4}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = f32}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  llvm.mlir.global internal @stage() {addr_space = 3 : i32, alignment = 16} : !llvm.array<64 x f32>
  gpu.func @kernel(%to: !llvm.ptr<1>, %size: i32) kernel {
    %stage = llvm.mlir.addressof @stage : !llvm.ptr<3>
    %from = llvm.getelementptr %stage[0, 3] : (!llvm.ptr<3>) -> !llvm.ptr<3>, !llvm.array<64 x f32>
    // expected-error @below {{its source aligned to 16 bytes, but that is 12 bytes from an aligned}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = f32}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%out: !llvm.ptr<1> {llvm.align = 16}, %from: !llvm.ptr<3>, %size: i32) kernel {
    %two = arith.constant 2 : i32
    %to = llvm.getelementptr %out[%two] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, f32
    // expected-error @below {{its destination aligned to 16 bytes, but that is 8 bytes from}}
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = f32}
        : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel() kernel {
    // expected-error @below {{expects 'pending' to be an i32 from 0 to 63}}
    "clc.bulk_wait"() {pending = -1 : i32} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%to: !llvm.ptr<1>, %values: vector<8xf32>) kernel {
    // expected-error @below {{or of 2 or 4 f32, found (!llvm.ptr<1>, vector<8xf32>)}}
    "clc.packed_atomic_add"(%to, %values) : (!llvm.ptr<1>, vector<8xf32>) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%to: !llvm.ptr<3>, %values: vector<2xf16>) kernel {
    // expected-error @below {{found (!llvm.ptr<3>, vector<2xf16>)}}
    "clc.packed_atomic_add"(%to, %values) : (!llvm.ptr<3>, vector<2xf16>) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%out: !llvm.ptr<1> {llvm.align = 16}, %values: vector<2xf16>) kernel {
    %to = llvm.getelementptr %out[1] : (!llvm.ptr<1>) -> !llvm.ptr<1>, f16
    // expected-error @below {{its address aligned to 4 bytes, but that is 2 bytes from}}
    "clc.packed_atomic_add"(%to, %values) : (!llvm.ptr<1>, vector<2xf16>) -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel(%from: !llvm.ptr<3>) kernel {
    // expected-error @below {{expects operands (!llvm.ptr), found (!llvm.ptr<3>)}}
    %0 = "clc.cvta_shared"(%from) : (!llvm.ptr<3>) -> i64
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel() kernel {
    // expected-error @below {{expects results (i64), found (i32)}}
    %0 = "clc.realtime"() : () -> i32
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel() kernel {
    // expected-error @below {{expects results (i32), found (index)}}
    %0 = "clc.num_warps"() : () -> index
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @kernel() kernel {
    // expected-error @below {{did you mean 'clc.sm_id'?}}
    %0 = "clc.smid"() : () -> i32
    gpu.return
  }
}
