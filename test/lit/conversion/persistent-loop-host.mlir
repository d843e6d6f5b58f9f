// RUN: clc-opt %s --nvvm-attach-target='chip=sm_90' --clc-lower-persistent-loop='launch-workers=264' | filecheck %s
// RUN: clc-opt %s --nvvm-attach-target='chip=sm_100' --clc-lower-persistent-loop | filecheck %s --check-prefix=CLC
// RUN: clc-opt %s --nvvm-attach-target='chip=sm_90 features=+ptx88' --clc-lower-persistent-loop \
// RUN:   --gpu-async-region --gpu-lower-to-nvvm-pipeline='cubin-format=isa cubin-chip=sm_90 cubin-features=+ptx88' \
// RUN:   | filecheck %s --check-prefix=UPSTREAM
// RUN: clc-opt %s --clc-lower-persistent-loop='target=sm_90 launch-workers=2000000000' | filecheck %s --check-prefix=MANY

// More workers than this could wrap the counter.
// MANY:     arith.constant 8388608 : i64

// CLC-NOT:  gpu.alloc
// CLC:      gpu.launch_func @kernels::@fill blocks in (%arg1,

// UPSTREAM: gpu.binary @kernels
// UPSTREAM: llvm.call @mgpuMemset32
// UPSTREAM: gpu.launch_func
module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @fill(%out: memref<?xindex>) kernel {
      "clc.persistent_loop"() ({
      ^bb0(%x: index, %y: index, %z: index):
        memref.store %x, %out[%x] : memref<?xindex>
        "clc.yield"() : () -> ()
      }) : () -> ()
      gpu.return
    }
  }

  // CHECK-LABEL: func.func @blocking
  // CHECK-SAME:  %[[N:[a-z0-9]*]]: index
  // CHECK:       scf.if
  // CHECK:       %[[WIDE:.*]] = arith.index_castui %[[N]]
  // CHECK:       %[[RESIDENT:.*]] = arith.constant 264
  // CHECK:       %[[FITTING:.*]] = arith.minui %{{.*}}, %[[RESIDENT]]
  // CHECK:       %[[WORKERS:.*]] = arith.index_castui %[[FITTING]]
  // CHECK:       %[[COUNTER:.*]] = gpu.alloc
  // CHECK:       gpu.memset %[[COUNTER]]
  // CHECK:       %[[POINTER:.*]] = llvm.inttoptr
  // CHECK:       %[[GRID_X:.*]] = arith.trunci %[[WIDE]]
  // CHECK:       gpu.launch_func @kernels::@fill blocks in (%[[WORKERS]],
  // CHECK-SAME:  %[[GRID_X]] : i32, %{{.*}} : i32, %{{.*}} : i32, %[[POINTER]] : !llvm.ptr<1>)
  // CHECK:       gpu.dealloc %[[COUNTER]]
  func.func @blocking(%out: memref<?xindex>, %n: index) {
    %one = arith.constant 1 : index
    gpu.launch_func @kernels::@fill blocks in (%n, %one, %one) threads in (%one, %one, %one)
        args(%out : memref<?xindex>)
    return
  }
}
