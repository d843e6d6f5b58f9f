// out[indices[i], :] += source[i, :], by vector atomics. scatter_add.py sets the types below and
// picks the sizes. Widths and strides count packs, and `indices` is not empty.
//
// Three things make it fast:
// - It goes over the indices in several passes, each for one range of the rows of `out` that fits
//   in the L2 cache. A row of `out` then crosses the memory bus once, not once for each index.
// - Each worker finds the most frequent index in a sample. It sums that row in registers from tile
//   to tile, and adds it to `out` once.
// - Adds to one row queue up, so other frequent rows must not each hold up a pass of their own.
//   The indices of any row in a larger sample are spread over all passes.
//
// A tile is `batch` indices, in one pass, for one slab of `lanes` columns. An index that is out of
// range is skipped, and leaves its position plus one in `fault`.
!element = f16
!pack = vector<8xf16>
!sums = vector<8xf32>
!index = i64
!partials = memref<256x!sums, #gpu.address_space<workgroup>>
!list = memref<256xindex, #gpu.address_space<workgroup>>
!bitmap = memref<1024xi32, #gpu.address_space<workgroup>>

gpu.module @kernels {
  func.func private @add(%to: !llvm.ptr<1>, %pack: !pack) {
    "clc.packed_atomic_add"(%to, %pack) : (!llvm.ptr<1>, !pack) -> ()
    return
  }

  func.func private @pack_at(%matrix: !llvm.ptr<1>, %stride: index, %row: index, %column: index)
      -> !llvm.ptr<1> {
    %row32 = arith.index_castui %row : index to i32
    %short_row = arith.index_castui %row32 : i32 to index
    %row_start = arith.muli %short_row, %stride : index
    %offset = arith.addi %row_start, %column : index
    %offset64 = arith.index_castui %offset : index to i64
    %at = llvm.getelementptr %matrix[%offset64] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, !pack
    return %at : !llvm.ptr<1>
  }

  // The nth of a sequence of indices that is scattered evenly, and the same in every worker.
  func.func private @sample(%indices: memref<?x!index>, %n: index) -> index {
    %c0 = arith.constant 0 : index
    %c32 = arith.constant 32 : index
    %golden = arith.constant 2654435769 : i32
    %n32 = arith.index_castui %n : index to i32
    %fraction32 = arith.muli %n32, %golden : i32
    %fraction = arith.index_castui %fraction32 : i32 to index
    %count = memref.dim %indices, %c0 : memref<?x!index>
    %scaled = arith.muli %fraction, %count : index
    %position = arith.shrui %scaled, %c32 : index
    %stored = memref.load %indices[%position] : memref<?x!index>
    %row = arith.index_cast %stored : !index to index
    return %row : index
  }

  // A row's word and bit in a bitmap. Rows that share a bit lose only some cache hits.
  func.func private @bit_of(%row: index) -> (index, i32) {
    %c32 = arith.constant 32 : index
    %c1024 = arith.constant 1024 : index
    %one = arith.constant 1 : i32
    %word = arith.remui %row, %c1024 : index
    %lap = arith.divui %row, %c1024 : index
    %shift = arith.remui %lap, %c32 : index
    %shift32 = arith.index_castui %shift : index to i32
    %bit = arith.shli %one, %shift32 : i32
    return %word, %bit : index, i32
  }

  func.func private @mark_sampled_rows(%indices: memref<?x!index>, %bitmap: !bitmap) {
    %c256 = arith.constant 256 : index
    %c512 = arith.constant 512 : index
    %c1024 = arith.constant 1024 : index
    %zero = arith.constant 0 : i32
    %thread = gpu.thread_id x
    scf.for %word = %thread to %c1024 step %c256 {
      memref.store %zero, %bitmap[%word] : !bitmap
    }
    gpu.barrier
    scf.for %n = %thread to %c512 step %c256 {
      %row = func.call @sample(%indices, %n) : (memref<?x!index>, index) -> index
      %word, %bit = func.call @bit_of(%row) : (index) -> (index, i32)
      %old = memref.atomic_rmw ori %bit, %bitmap[%word] : (i32, !bitmap) -> i32
    }
    return
  }

  // The row that most of 64 samples name, if at least 3 do, or else -1.
  func.func private @find_hot_row(%indices: memref<?x!index>, %out_rows: index, %samples: !list,
                                  %scores: !list) -> index {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    %none = arith.constant -1 : index
    %enough = arith.constant 192 : index
    %thread = gpu.thread_id x
    %is_sampler = arith.cmpi ult, %thread, %c64 : index
    scf.if %is_sampler {
      %sample = func.call @sample(%indices, %thread) : (memref<?x!index>, index) -> index
      memref.store %sample, %samples[%thread] : !list
    }
    gpu.barrier
    // A sample's score is its votes times 64, plus its own number.
    scf.if %is_sampler {
      %sample = memref.load %samples[%thread] : !list
      %score = scf.for %i = %c0 to %c64 step %c1 iter_args(%so_far = %thread) -> index {
        %other = memref.load %samples[%i] : !list
        %same = arith.cmpi eq, %other, %sample : index
        %vote = arith.select %same, %c64, %c0 : index
        %next = arith.addi %so_far, %vote : index
        scf.yield %next : index
      }
      memref.store %score, %scores[%thread] : !list
    }
    gpu.barrier
    %best = scf.for %i = %c0 to %c64 step %c1 iter_args(%so_far = %c0) -> index {
      %score = memref.load %scores[%i] : !list
      %next = arith.maxui %so_far, %score : index
      scf.yield %next : index
    }
    %winner = arith.remui %best, %c64 : index
    %row = memref.load %samples[%winner] : !list
    gpu.barrier
    %is_frequent = arith.cmpi uge, %best, %enough : index
    %is_valid = arith.cmpi ult, %row, %out_rows : index
    %is_hot = arith.andi %is_frequent, %is_valid : i1
    %hot = arith.select %is_hot, %row, %none : index
    return %hot : index
  }

  // Adds up the sums of the threads that share a column, and adds that to `to`.
  func.func private @flush(%sums: !sums, %partials: !partials, %to: !llvm.ptr<1>, %column: index,
                           %width: index, %lanes: index) {
    %c256 = arith.constant 256 : index
    %nothing = arith.constant dense<-0.0> : !sums
    %thread = gpu.thread_id x
    memref.store %sums, %partials[%thread] : !partials
    gpu.barrier
    %is_first = arith.cmpi ult, %thread, %lanes : index
    %has_column = arith.cmpi ult, %column, %width : index
    %adds = arith.andi %is_first, %has_column : i1
    scf.if %adds {
      %total = scf.for %i = %thread to %c256 step %lanes iter_args(%so_far = %nothing) -> !sums {
        %partial = memref.load %partials[%i] : !partials
        %next = arith.addf %so_far, %partial : !sums
        scf.yield %next : !sums
      }
      %pack = arith.truncf %total : !sums to !pack
      func.call @add(%to, %pack) : (!llvm.ptr<1>, !pack) -> ()
    }
    return
  }

  gpu.func @scatter_add(%out: !llvm.ptr<1>, %indices: memref<?x!index>, %source: !llvm.ptr<1>,
                        %fault: memref<1xi64>, %out_rows32: i32, %width32: i32,
                        %out_stride32: i32, %source_stride32: i32, %lanes32: i32,
                        %batch32: i32, %passes32: i32)
      workgroup(%positions: !list, %rows: !list, %partials: !partials, %sampled: !bitmap,
                %listed: memref<1xi32, #gpu.address_space<workgroup>>)
      kernel attributes {known_block_size = array<i32: 256, 1, 1>, nvvm.minctasm = 4 : i32} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c256 = arith.constant 256 : index
    %depth = arith.constant 4 : index
    %none = arith.constant -1 : index
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %nothing = arith.constant dense<-0.0> : !sums
    %packs = memref.alloca() : memref<4x!pack>
    // Sizes come as i32, so that LLVM knows it can work them in 32 bits.
    %out_rows = arith.index_castui %out_rows32 : i32 to index
    %width = arith.index_castui %width32 : i32 to index
    %out_stride = arith.index_castui %out_stride32 : i32 to index
    %source_stride = arith.index_castui %source_stride32 : i32 to index
    %lanes = arith.index_castui %lanes32 : i32 to index
    %batch = arith.index_castui %batch32 : i32 to index
    %passes = arith.index_castui %passes32 : i32 to index
    %thread = gpu.thread_id x
    %grid_width = gpu.grid_dim x
    %grid_height = gpu.grid_dim y
    %size = memref.dim %indices, %c0 : memref<?x!index>
    %count32 = arith.index_castui %size : index to i32
    %count = arith.index_castui %count32 : i32 to index
    %batches = arith.ceildivui %count32, %batch32 : i32
    %rows_per_pass32 = arith.ceildivui %out_rows32, %passes32 : i32
    %rows_per_pass = arith.index_castui %rows_per_pass32 : i32 to index
    %pass_for_spread = arith.remui %thread, %passes : index
    // A group of `lanes` threads takes a row. Threads that make no whole group take none.
    %groups = arith.divui %c256, %lanes : index
    %group = arith.divui %thread, %lanes : index
    %lane = arith.remui %thread, %lanes : index
    %is_in_group = arith.cmpi ult, %group, %groups : index
    %rows_at_once = arith.muli %groups, %depth : index

    %is_leader = arith.cmpi eq, %thread, %c0 : index
    scf.if %is_leader {
      memref.store %zero, %listed[%c0] : memref<1xi32, #gpu.address_space<workgroup>>
    }
    func.call @mark_sampled_rows(%indices, %sampled) : (memref<?x!index>, !bitmap) -> ()
    %hot = func.call @find_hot_row(%indices, %out_rows, %rows, %positions)
        : (memref<?x!index>, index, !list, !list) -> index
    %has_hot = arith.cmpi ne, %hot, %none : index

    %last_sums, %last_column, %listed_in_all = "clc.persistent_loop"(%nothing, %lane, %zero) ({
    ^bb0(%x: index, %y: index, %z: index, %carried: !sums, %carried_column: index, %before: i32):
      %plane = arith.muli %z, %grid_height : index
      %line = arith.addi %plane, %y : index
      %line_start = arith.muli %line, %grid_width : index
      %tile = arith.addi %line_start, %x : index
      %tile32 = arith.index_castui %tile : index to i32
      %own_batch = arith.remui %tile32, %batches : i32
      %sweep = arith.divui %tile32, %batches : i32
      %pass32 = arith.remui %sweep, %passes32 : i32
      %pass = arith.index_castui %pass32 : i32 to index
      %slab = arith.divui %sweep, %passes32 : i32
      %slab_start32 = arith.muli %slab, %lanes32 : i32
      %slab_start = arith.index_castui %slab_start32 : i32 to index
      %column = arith.addi %slab_start, %lane : index

      %is_new_slab = arith.cmpi ne, %column, %carried_column : index
      %must_flush = arith.andi %is_new_slab, %has_hot : i1
      scf.if %must_flush {
        %to = func.call @pack_at(%out, %out_stride, %hot, %carried_column)
            : (!llvm.ptr<1>, index, index, index) -> !llvm.ptr<1>
        func.call @flush(%carried, %partials, %to, %carried_column, %width, %lanes)
            : (!sums, !partials, !llvm.ptr<1>, index, index, index) -> ()
      }
      %start = arith.select %is_new_slab, %nothing, %carried : !sums

      // List the batch's indices that belong to this pass.
      %batch_start32 = arith.muli %own_batch, %batch32 : i32
      %batch_start = arith.index_castui %batch_start32 : i32 to index
      %position = arith.addi %batch_start, %thread : index
      %is_in_batch = arith.cmpi ult, %thread, %batch : index
      %exists = arith.cmpi ult, %position, %count : index
      %has_index = arith.andi %is_in_batch, %exists : i1
      scf.if %has_index {
        %stored = memref.load %indices[%position] : memref<?x!index>
        %row = arith.index_cast %stored : !index to index
        %is_valid = arith.cmpi ult, %row, %out_rows : index
        scf.if %is_valid {
          %pass_start = arith.muli %pass, %rows_per_pass : index
          %within = arith.subi %row, %pass_start : index
          %is_in_range = arith.cmpi ult, %within, %rows_per_pass : index
          %word, %bit = func.call @bit_of(%row) : (index) -> (index, i32)
          %bits = memref.load %sampled[%word] : !bitmap
          %mark = arith.andi %bits, %bit : i32
          %is_spread = arith.cmpi ne, %mark, %zero : i32
          %is_turn = arith.cmpi eq, %pass, %pass_for_spread : index
          %is_taken = arith.select %is_spread, %is_turn, %is_in_range : i1
          scf.if %is_taken {
            %ticket = memref.atomic_rmw addi %one, %listed[%c0]
                : (i32, memref<1xi32, #gpu.address_space<workgroup>>) -> i32
            %entry32 = arith.subi %ticket, %before : i32
            %entry = arith.index_castui %entry32 : i32 to index
            memref.store %position, %positions[%entry] : !list
            memref.store %row, %rows[%entry] : !list
          }
        } else {
          %following = arith.addi %position, %c1 : index
          %mark = arith.index_castui %following : index to i64
          %old = memref.atomic_rmw maxs %mark, %fault[%c0] : (i64, memref<1xi64>) -> i64
        }
      }
      gpu.barrier
      %after = memref.load %listed[%c0] : memref<1xi32, #gpu.address_space<workgroup>>
      %entries32 = arith.subi %after, %before : i32
      %entries = arith.index_castui %entries32 : i32 to index
      %has_column = arith.cmpi ult, %column, %width : index
      %works = arith.andi %is_in_group, %has_column : i1
      %own_entries = arith.select %works, %entries, %c0 : index

      %sums = scf.for %first = %c0 to %entries step %rows_at_once
          iter_args(%outer = %start) -> !sums {
        %own_first = arith.addi %first, %group : index
        // All loads are under way before the first is used.
        scf.for %i = %c0 to %depth step %c1 {
          %ahead = arith.muli %i, %groups : index
          %entry = arith.addi %own_first, %ahead : index
          %is_listed = arith.cmpi ult, %entry, %own_entries : index
          %pack = scf.if %is_listed -> !pack {
            %from_row = memref.load %positions[%entry] : !list
            %from = func.call @pack_at(%source, %source_stride, %from_row, %column)
                : (!llvm.ptr<1>, index, index, index) -> !llvm.ptr<1>
            %loaded = llvm.load %from invariant : !llvm.ptr<1> -> !pack
            scf.yield %loaded : !pack
          } else {
            %unused = arith.constant dense<0.0> : !pack
            scf.yield %unused : !pack
          }
          memref.store %pack, %packs[%i] : memref<4x!pack>
        }
        %inner = scf.for %i = %c0 to %depth step %c1 iter_args(%so_far = %outer) -> !sums {
          %ahead = arith.muli %i, %groups : index
          %entry = arith.addi %own_first, %ahead : index
          %is_listed = arith.cmpi ult, %entry, %own_entries : index
          %next = scf.if %is_listed -> !sums {
            %row = memref.load %rows[%entry] : !list
            %pack = memref.load %packs[%i] : memref<4x!pack>
            %is_hot = arith.cmpi eq, %row, %hot : index
            %kept = scf.if %is_hot -> !sums {
              %wide = arith.extf %pack : !pack to !sums
              %more = arith.addf %so_far, %wide : !sums
              scf.yield %more : !sums
            } else {
              %to = func.call @pack_at(%out, %out_stride, %row, %column)
                  : (!llvm.ptr<1>, index, index, index) -> !llvm.ptr<1>
              func.call @add(%to, %pack) : (!llvm.ptr<1>, !pack) -> ()
              scf.yield %so_far : !sums
            }
            scf.yield %kept : !sums
          } else {
            scf.yield %so_far : !sums
          }
          scf.yield %next : !sums
        }
        scf.yield %inner : !sums
      }
      "clc.yield"(%sums, %column, %after) : (!sums, index, i32) -> ()
    }) : (!sums, index, i32) -> (!sums, index, i32)

    scf.if %has_hot {
      %to = func.call @pack_at(%out, %out_stride, %hot, %last_column)
          : (!llvm.ptr<1>, index, index, index) -> !llvm.ptr<1>
      func.call @flush(%last_sums, %partials, %to, %last_column, %width, %lanes)
          : (!sums, !partials, !llvm.ptr<1>, index, index, index) -> ()
    }
    gpu.return
  }
}
