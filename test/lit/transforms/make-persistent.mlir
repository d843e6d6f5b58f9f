// RUN: clc-opt %s --clc-make-persistent='swizzle=4' | filecheck %s
// RUN: clc-opt %s --clc-make-persistent --clc-make-persistent --target sm_100a --emit cubin -o %t

!table = memref<128xf32, #gpu.address_space<workgroup>>

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @returns_early
  // CHECK:       gpu.thread_id
  // CHECK:       "clc.persistent_loop"
  // CHECK:         gpu.block_id
  // CHECK:         cf.cond_br
  // CHECK:         "clc.yield"
  // CHECK:         memref.store
  // CHECK-NEXT:    "clc.yield"
  // CHECK-NEXT:  swizzle = 4 : i32
  // CHECK-NEXT:  gpu.return
  gpu.func @returns_early(%out: memref<?xindex>, %n: index) kernel {
    %b = gpu.block_id x
    %t = gpu.thread_id x
    %past = arith.cmpi uge, %b, %n : index
    cf.cond_br %past, ^done, ^work
  ^done:
    gpu.return
  ^work:
    memref.store %t, %out[%b] : memref<?xindex>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @hoists_table
  // CHECK:       memref.load
  // CHECK:       memref.store
  // CHECK:       gpu.barrier
  // CHECK:       "clc.persistent_loop"
  // CHECK:         gpu.block_id
  gpu.func @hoists_table(%in: memref<?xf32>, %out: memref<?xf32>)
      workgroup(%table: !table, %scratch: !table) kernel {
    %b = gpu.block_id x
    %t = gpu.thread_id x
    %v = memref.load %in[%t] : memref<?xf32>
    memref.store %v, %table[%t] : !table
    gpu.barrier
    %w = memref.load %table[%b] : !table
    memref.store %w, %scratch[%t] : !table
    memref.store %w, %out[%b] : memref<?xf32>
    gpu.return
  }

  // Each tile must start from zeroes again.
  // CHECK-LABEL: gpu.func @keeps_accumulator
  // CHECK-NOT:   memref.store
  // CHECK:       "clc.persistent_loop"
  // CHECK:         memref.store
  // CHECK-NEXT:    gpu.barrier
  gpu.func @keeps_accumulator(%v: f32) workgroup(%sums: !table) kernel {
    %zero = arith.constant 0.0 : f32
    %t = gpu.thread_id x
    memref.store %zero, %sums[%t] : !table
    gpu.barrier
    %b = gpu.block_id x
    %old = memref.atomic_rmw addf %v, %sums[%b] : (f32, !table) -> f32
    gpu.return
  }

  // CHECK-LABEL: gpu.func @keeps_effects_in_order
  // CHECK-NOT:   memref.
  // CHECK:       "clc.persistent_loop"
  // CHECK:         memref.atomic_rmw
  // CHECK-NEXT:    memref.load
  gpu.func @keeps_effects_in_order(%v: i32, %count: memref<i32>, %flag: memref<i32>) kernel {
    %ticket = memref.atomic_rmw addi %v, %count[] : (i32, memref<i32>) -> i32
    %seen = memref.load %flag[] : memref<i32>
    gpu.return
  }

  // CHECK-LABEL: llvm.func @in_llvm
  // CHECK:       "clc.persistent_loop"
  // CHECK:         nvvm.read.ptx.sreg.ctaid.x
  // CHECK:       llvm.return
  llvm.func @in_llvm(%out: !llvm.ptr<1>) attributes {nvvm.kernel} {
    %b = nvvm.read.ptx.sreg.ctaid.x : i32
    llvm.store %b, %out : i32, !llvm.ptr<1>
    llvm.return
  }
}
