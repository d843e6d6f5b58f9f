// The tiles of empty.mlir, but some also do the work of fma.mlir: those for which
// (tile * multiplier - first) & mask is below count.
gpu.module @workloads {
  gpu.func @mixed(%multiplier: i32, %first: i32, %mask: i32, %count: i32,
      %marks: memref<?xi32>, %out: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c256 = arith.constant 256 : index
    %c1024 = arith.constant 1024 : index
    %zero = arith.constant 0.0 : f32
    %chains = arith.constant dense<[0, 1, 2, 3, 4, 5, 6, 7]> : vector<8xi32>
    %factor = arith.constant dense<1.0001> : vector<8xf32>
    %half = arith.constant dense<0.5> : vector<8xf32>
    %thread = gpu.thread_id x
    %leader = arith.cmpi eq, %thread, %c0 : index
    "clc.persistent_loop"() ({
    ^bb0(%tile: index, %y: index, %z: index):
      %tile32 = arith.index_castui %tile : index to i32
      scf.if %leader {
        memref.store %tile32, %marks[%tile] : memref<?xi32>
      }
      %scaled = arith.muli %tile32, %multiplier : i32
      %shifted = arith.subi %scaled, %first : i32
      %phase = arith.andi %shifted, %mask : i32
      %heavy = arith.cmpi ult, %phase, %count : i32
      scf.if %heavy {
        %seed = arith.addi %tile, %thread : index
        %seed32 = arith.index_castui %seed : index to i32
        %seeds = vector.broadcast %seed32 : i32 to vector<8xi32>
        %distinct = arith.addi %seeds, %chains : vector<8xi32>
        %initial = arith.uitofp %distinct : vector<8xi32> to vector<8xf32>
        %final = scf.for %i = %c0 to %c1024 step %c1 iter_args(%a = %initial) -> vector<8xf32> {
          %next = vector.fma %a, %factor, %half : vector<8xf32>
          scf.yield %next : vector<8xf32>
        }
        %sum = vector.reduction <add>, %final, %zero : vector<8xf32> into f32
        %start = arith.muli %tile, %c256 : index
        %place = arith.addi %start, %thread : index
        memref.store %sum, %out[%place] : memref<?xf32>
      }
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }
}
