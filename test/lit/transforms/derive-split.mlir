// RUN: clc-opt %s --clc-make-persistent='split=true' --clc-derive-split 2> %t.warnings | filecheck %s
// RUN: filecheck %s --check-prefix=WARNING < %t.warnings
// RUN: clc-opt %s --clc-make-persistent='split=true' --target sm_90 --emit cubin -o %t
// RUN: clc-opt %s --clc-make-persistent --clc-derive-split | filecheck %s --check-prefix=UNASKED

// UNASKED-NOT: clc.split_range
// UNASKED-NOT: clc.whole_reason

gpu.module @kernels {
  // Only the first piece keeps the bias, and a sum needs no `combine`.
  // CHECK-LABEL: gpu.func @biased_sum
  // CHECK:       %[[RANGE:.*]]:2 = "clc.split_range"
  // CHECK:       %[[FIRST:.*]] = arith.cmpi eq, %[[RANGE]]#0
  // CHECK:       %[[START:.*]] = arith.select %[[FIRST]], %arg3
  // CHECK:       %[[PART:.*]] = scf.for %{{.*}} = %[[RANGE]]#0 to %[[RANGE]]#1 {{.*}} = %[[START]])
  // CHECK:       %[[SUM:.*]] = "clc.join_pieces"(%[[PART]])
  // CHECK-NOT:   arith.addf
  // CHECK:       memref.store %[[SUM]]
  gpu.func @biased_sum(%x: memref<?xf32>, %out: memref<?xf32>, %n: index, %bias: f32) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %tile = gpu.block_id x
    %sum = scf.for %i = %c0 to %n step %c1 iter_args(%s = %bias) -> f32 {
      %v = memref.load %x[%i] : memref<?xf32>
      %next = arith.addf %s, %v : f32
      scf.yield %next : f32
    }
    memref.store %sum, %out[%tile] : memref<?xf32>
    gpu.return
  }

  // A later piece starts from a finite maximum. The join needs the maximum, though no store does.
  // CHECK-LABEL: gpu.func @online_softmax
  // CHECK:       "clc.split_range"
  // CHECK:       arith.constant -3.40282347E+38
  // CHECK:       %[[PARTS:.*]]:2 = scf.for
  // CHECK:       %[[ALL:.*]]:2 = "clc.join_pieces"(%[[PARTS]]#0, %[[PARTS]]#1)
  // CHECK:         arith.maxnumf
  // CHECK:         math.exp2
  // CHECK:         math.exp2
  // CHECK:         "clc.yield"
  // CHECK:       memref.store %[[ALL]]#1
  gpu.func @online_softmax(%x: memref<?xf32>, %out: memref<?xf32>, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
    %lowest = arith.constant 0xFF800000 : f32
    %tile = gpu.block_id x
    %peak, %weight = scf.for %i = %c0 to %n step %c1 iter_args(%m = %lowest, %l = %zero) -> (f32, f32) {
      %score = memref.load %x[%i] : memref<?xf32>
      %top = arith.maxnumf %m, %score : f32
      %fall = arith.subf %m, %top : f32
      %rise = arith.subf %score, %top : f32
      %decay = math.exp2 %fall : f32
      %odds = math.exp2 %rise : f32
      %next = math.fma %l, %decay, %odds : f32
      scf.yield %top, %next : f32, f32
    }
    memref.store %weight, %out[%tile] : memref<?xf32>
    gpu.return
  }

  // An offset that advances is started at the piece, and stores that are apart need no join.
  // CHECK-LABEL: gpu.func @advancing_offset
  // CHECK:       %[[RANGE:.*]]:2 = "clc.split_range"
  // CHECK:       arith.muli
  // CHECK:       scf.for %{{.*}} = %[[RANGE]]#0
  // CHECK-NOT:   clc.join_pieces
  gpu.func @advancing_offset(%x: memref<?xf32>, %out: memref<?xf32>, %n: index, %stride: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %tile = gpu.block_id x
    %end = scf.for %i = %c0 to %n step %c1 iter_args(%at = %tile) -> index {
      %v = memref.load %x[%at] : memref<?xf32>
      memref.store %v, %out[%i] : memref<?xf32>
      %next = arith.addi %at, %stride : index
      scf.yield %next : index
    }
    gpu.return
  }

  // CHECK-LABEL: gpu.func @decaying_sum
  // CHECK-SAME:  clc.whole_reason = "{{.*}}derive-split.mlir:94: {{.*}} is not a sum
  // CHECK-NOT:   clc.split_range
  // WARNING:     derive-split.mlir:94: RuntimeWarning: split=True leaves the tiles whole
  // WARNING-NOT: RuntimeWarning
  gpu.func @decaying_sum(%x: memref<?xf32>, %out: memref<?xf32>, %n: index, %decay: f32) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
    %tile = gpu.block_id x
    %sum = scf.for %i = %c0 to %n step %c1 iter_args(%s = %zero) -> f32 {
      %v = memref.load %x[%i] : memref<?xf32>
      %next = math.fma %s, %decay, %v : f32
      scf.yield %next : f32
    }
    memref.store %sum, %out[%tile] : memref<?xf32>
    gpu.return
  }
}
