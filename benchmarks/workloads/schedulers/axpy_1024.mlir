// ys += 0.5 * xs, 1,024 elements a tile.
gpu.module @workloads {
  gpu.func @axpy_1024(%xs: memref<?xf32>, %ys: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %c4 = arith.constant 4 : index
    %c1024 = arith.constant 1024 : index
    %half = arith.constant dense<0.5> : vector<4xf32>
    %thread = gpu.thread_id x
    %within = arith.muli %thread, %c4 : index
    "clc.persistent_loop"() ({
    ^bb0(%tile: index, %y: index, %z: index):
      %start = arith.muli %tile, %c1024 : index
      %i0 = arith.addi %start, %within : index
      %x0 = vector.load %xs[%i0] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %y0 = vector.load %ys[%i0] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %sum0 = vector.fma %half, %x0, %y0 : vector<4xf32>
      vector.store %sum0, %ys[%i0] {alignment = 16} : memref<?xf32>, vector<4xf32>
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
