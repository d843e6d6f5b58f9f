// ys += 0.5 * xs, 4,096 elements a tile.
gpu.module @workloads {
  gpu.func @axpy_4096(%xs: memref<?xf32>, %ys: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %c4 = arith.constant 4 : index
    %c1024 = arith.constant 1024 : index
    %c4096 = arith.constant 4096 : index
    %half = arith.constant dense<0.5> : vector<4xf32>
    %thread = gpu.thread_id x
    %within = arith.muli %thread, %c4 : index
    "clc.persistent_loop"() ({
    ^bb0(%tile: index, %y: index, %z: index):
      %start = arith.muli %tile, %c4096 : index
      %i0 = arith.addi %start, %within : index
      %i1 = arith.addi %i0, %c1024 : index
      %i2 = arith.addi %i1, %c1024 : index
      %i3 = arith.addi %i2, %c1024 : index
      %x0 = vector.load %xs[%i0] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %y0 = vector.load %ys[%i0] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %x1 = vector.load %xs[%i1] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %y1 = vector.load %ys[%i1] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %x2 = vector.load %xs[%i2] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %y2 = vector.load %ys[%i2] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %x3 = vector.load %xs[%i3] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %y3 = vector.load %ys[%i3] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %sum0 = vector.fma %half, %x0, %y0 : vector<4xf32>
      vector.store %sum0, %ys[%i0] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %sum1 = vector.fma %half, %x1, %y1 : vector<4xf32>
      vector.store %sum1, %ys[%i1] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %sum2 = vector.fma %half, %x2, %y2 : vector<4xf32>
      vector.store %sum2, %ys[%i2] {alignment = 16} : memref<?xf32>, vector<4xf32>
      %sum3 = vector.fma %half, %x3, %y3 : vector<4xf32>
      vector.store %sum3, %ys[%i3] {alignment = 16} : memref<?xf32>, vector<4xf32>
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
