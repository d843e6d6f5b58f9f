// A tile stores one word, so the scheduler is all that is measured.
gpu.module @workloads {
  gpu.func @empty(%out: memref<?xi32>)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %c0 = arith.constant 0 : index
    %thread = gpu.thread_id x
    %leader = arith.cmpi eq, %thread, %c0 : index
    "clc.persistent_loop"() ({
    ^bb0(%tile: index, %y: index, %z: index):
      scf.if %leader {
        %tile32 = arith.index_castui %tile : index to i32
        memref.store %tile32, %out[%tile] : memref<?xi32>
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
