// RUN: clc-opt %s --clc-instrument --clc-instrument --split-input-file --verify-diagnostics \
// RUN:   | filecheck %s

// CHECK-LABEL: gpu.func @tiles(
// CHECK-SAME:    %{{.*}}: f32, %[[RECORDS:[a-z0-9]+]]: !llvm.ptr<1>) kernel
// CHECK-SAME:    clc.instrumented
// CHECK:       "clc.persistent_loop"
// CHECK:         %[[START:.*]] = "clc.realtime"
// CHECK-NEXT:    arith.addf
// CHECK:         gpu.lane_id
// CHECK:         scf.if
// CHECK:           %[[END:.*]] = "clc.realtime"
// CHECK:           "clc.sm_id"
// CHECK:           llvm.getelementptr %[[RECORDS]]
// CHECK:           llvm.atomicrmw max
// CHECK:           llvm.atomicrmw umin %{{.*}}, %[[START]]
// CHECK:           llvm.atomicrmw max %{{.*}}, %[[END]]
// CHECK-NOT:     clc.realtime
// CHECK:         "clc.yield"
gpu.module @kernels {
  gpu.func @tiles(%step: f32) kernel {
    %total = "clc.persistent_loop"(%step) ({
    ^bb0(%x: index, %y: index, %z: index, %before: f32):
      %after = arith.addf %before, %step : f32
      "clc.yield"(%after) : (f32) -> ()
    }) : (f32) -> f32
    gpu.return
  }
}

// -----

// Without a loop a block is a tile, and each of its exits records it.
// CHECK-LABEL: llvm.func @blocks(
// CHECK-NEXT:    "clc.realtime"
// CHECK:         "clc.sm_id"
// CHECK:         llvm.return
// CHECK:         "clc.sm_id"
// CHECK:         llvm.return
gpu.module @kernels {
  llvm.func @blocks(%early: i1) attributes {gpu.kernel} {
    llvm.cond_br %early, ^first, ^second
  ^first:
    llvm.return
  ^second:
    llvm.return
  }
}

// -----

// A scheduler warp runs ahead of the tiles, so it is not timed.
// CHECK-LABEL: gpu.func @roles(
// CHECK:       "clc.realtime"
// CHECK:       warps = array<i32: 0, 1>
// CHECK-NOT:   "clc.realtime"
gpu.module @kernels {
  gpu.func @roles(%out: memref<?xindex>) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      memref.store %x, %out[%x] : memref<?xindex>
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 0, 1>} : () -> ()
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      "clc.yield"() : () -> ()
    }) {warps = array<i32: 1, 1>, issuer} : () -> ()
    gpu.return
  }
}

// -----

gpu.module @kernels {
  // expected-error @below {{schedules its own tiles, so they cannot be told apart}}
  gpu.func @lowered() kernel attributes {clc.launch = {strategy = "clc"}} {
    gpu.return
  }
}

// -----

module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @kernel() kernel {
      gpu.return
    }
  }
  func.func @host(%n: index) {
    // expected-error @below {{has no buffer to pass for the tiles' times}}
    gpu.launch_func @kernels::@kernel blocks in (%n, %n, %n) threads in (%n, %n, %n)
    return
  }
}
