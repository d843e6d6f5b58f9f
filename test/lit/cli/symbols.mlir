// MLIR's symbol passes see through the loop, though it is an unregistered op with a region.
// RUN: clc-opt %s --inline --symbol-dce | filecheck %s

// CHECK-NOT: @unused
// CHECK: func.func private @store
// CHECK-NOT: @unused
// CHECK: %[[TOTAL:.*]] = "clc.persistent_loop"(%{{.*}}) ({
// CHECK: call @store
// CHECK: "clc.yield"
// CHECK: }) {swizzle = 2 : i32} : (f32) -> f32
// CHECK: memref.store %[[TOTAL]]
gpu.module @kernels {
  func.func private @unused() {
    return
  }
  func.func private @store(%out: memref<?xf32>, %at: index, %value: f32) {
    memref.store %value, %out[%at] : memref<?xf32>
    return
  }
  gpu.func @fill(%out: memref<?xf32>, %last: memref<f32>, %value: f32) kernel {
    %total = "clc.persistent_loop"(%value) ({
    ^bb0(%x: index, %y: index, %z: index, %carried: f32):
      func.call @store(%out, %x, %carried) : (memref<?xf32>, index, f32) -> ()
      "clc.yield"(%carried) : (f32) -> ()
    }) {swizzle = 2 : i32} : (f32) -> f32
    memref.store %total, %last[] : memref<f32>
    gpu.return
  }
}
