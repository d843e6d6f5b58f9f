// Ours and MLIR's, as flags and in a pipeline. A flag's pass is nested where it has to be.
// RUN: clc-opt %s --clc-make-persistent -canonicalize --nvvm-attach-target='chip=sm_100a' --clc-lower-persistent-loop='strategy=clc' --clc-lower-helpers | filecheck %s --check-prefix=LOWERED
// RUN: clc-opt %s -p 'builtin.module(gpu.module(clc-make-persistent, canonicalize, clc-lower-persistent-loop{strategy=clc target=sm_100a}, clc-lower-helpers{target=sm_100a}))' | filecheck %s --check-prefix=LOWERED
// RUN: clc-opt %s --clc-make-persistent --target sm_100a | filecheck %s --check-prefix=LOWERED
// RUN: clc-opt --convert-gpu-to-nvvm < %s | filecheck %s --check-prefix=NVVM
// RUN: clc-opt %s -p 'builtin.module(func.func(clc-make-persistent))' | filecheck %s --check-prefix=UNTOUCHED
// RUN: clc-opt %s --clc-make-persistent --target sm_100a --emit ptx | filecheck %s --check-prefix=PTX

// LOWERED-LABEL: gpu.func @fill
// LOWERED: nvvm.clusterlaunchcontrol.try.cancel

// NVVM-LABEL: llvm.func @fill
// NVVM: nvvm.read.ptx.sreg.ctaid.x

// UNTOUCHED-LABEL: gpu.func @fill
// UNTOUCHED-NOT: clc.persistent_loop

// PTX: .target sm_100a
// PTX: clusterlaunchcontrol.try_cancel
gpu.module @kernels {
  gpu.func @fill(%out: memref<?xf32>, %value: f32) kernel
      attributes {known_block_size = array<i32: 32, 1, 1>} {
    %x = gpu.block_id x
    memref.store %value, %out[%x] : memref<?xf32>
    gpu.return
  }
}
