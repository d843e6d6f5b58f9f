// out[indices[i], :] += source[i, :], by bulk copies into shared memory and bulk reductions out of
// it. It has the arguments, the passes and the hot row of scatter_add.mlir, but spreads no others.
//
// A worker is one warp, and each lane moves the row of one index, so `batch` is at most 32. A slab
// has at most 128 packs.
!element = f16
!pack = vector<8xf16>
!sums = vector<8xf32>
!index = i64
!hot_sums = memref<128x!sums, #gpu.address_space<workgroup>>

gpu.module @kernels {
  llvm.mlir.global internal @stage() {addr_space = 3 : i32, alignment = 128 : i64}
      : !llvm.array<512 x !pack>
  llvm.mlir.global internal @landed() {addr_space = 3 : i32, alignment = 8 : i64} : i64

  func.func private @pack_at(%matrix: !llvm.ptr<1>, %stride: index, %row: index, %column: index)
      -> !llvm.ptr<1> {
    %row_start = arith.muli %row, %stride : index
    %offset = arith.addi %row_start, %column : index
    %offset64 = arith.index_castui %offset : index to i64
    %at = llvm.getelementptr %matrix[%offset64] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, !pack
    return %at : !llvm.ptr<1>
  }

  // How many lanes have `flag`, and how many of those come before this one.
  func.func private @tally(%flag: i1) -> (i32, i32) {
    %all = arith.constant -1 : i32
    %earlier = nvvm.read.ptx.sreg.lanemask.lt : i32
    %flags = nvvm.vote.sync ballot %all, %flag -> i32
    %earlier_flags = arith.andi %flags, %earlier : i32
    %total = math.ctpop %flags : i32
    %rank = math.ctpop %earlier_flags : i32
    return %total, %rank : i32, i32
  }

  // The row that most of 32 scattered indices name, if at least 2 do, or else -1.
  func.func private @find_hot_row(%indices: memref<?x!index>, %out_rows: index) -> index {
    %c0 = arith.constant 0 : index
    %c32 = arith.constant 32 : index
    %none = arith.constant -1 : index
    %all = arith.constant -1 : i32
    %warp_size = arith.constant 32 : i32
    %enough = arith.constant 64 : i32
    %golden = arith.constant 2654435769 : i32
    %lane = nvvm.read.ptx.sreg.laneid : i32
    %fraction32 = arith.muli %lane, %golden : i32
    %fraction = arith.index_castui %fraction32 : i32 to index
    %count = memref.dim %indices, %c0 : memref<?x!index>
    %scaled = arith.muli %fraction, %count : index
    %position = arith.shrui %scaled, %c32 : index
    %stored = memref.load %indices[%position] : memref<?x!index>
    %sample = arith.index_cast %stored : !index to index
    %sample32 = arith.index_cast %sample : index to i32
    // A sample's score is its votes times 32, plus its lane.
    %alike = nvvm.match.sync any %all, %sample32 : i32 -> i32
    %votes = math.ctpop %alike : i32
    %weight = arith.muli %votes, %warp_size : i32
    %score = arith.addi %weight, %lane : i32
    %best = nvvm.redux.sync umax %score, %all : i32 -> i32
    %winner = arith.remui %best, %warp_size : i32
    %row32, %found = gpu.shuffle idx %sample32, %winner, %warp_size : i32
    %row = arith.index_castui %row32 : i32 to index
    %is_frequent = arith.cmpi uge, %best, %enough : i32
    %is_valid = arith.cmpi ult, %row, %out_rows : index
    %is_hot = arith.andi %is_frequent, %is_valid : i1
    %hot = arith.select %is_hot, %row, %none : index
    return %hot : index
  }

  // Adds the first `packs` of the hot row's sums to `to`, and clears them all.
  func.func private @flush(%hot_sums: !hot_sums, %to: !llvm.ptr<1>, %packs: index) {
    %c0 = arith.constant 0 : index
    %c32 = arith.constant 32 : index
    %c128 = arith.constant 128 : index
    %nothing = arith.constant dense<-0.0> : !sums
    %thread = gpu.thread_id x
    scf.for %column = %thread to %packs step %c32 {
      %total = memref.load %hot_sums[%column] : !hot_sums
      %pack = arith.truncf %total : !sums to !pack
      %at = func.call @pack_at(%to, %c0, %c0, %column)
          : (!llvm.ptr<1>, index, index, index) -> !llvm.ptr<1>
      "clc.packed_atomic_add"(%at, %pack) : (!llvm.ptr<1>, !pack) -> ()
    }
    scf.for %column = %thread to %c128 step %c32 {
      memref.store %nothing, %hot_sums[%column] : !hot_sums
    }
    return
  }

  gpu.func @scatter_add_bulk(%out: !llvm.ptr<1>, %indices: memref<?x!index>, %source: !llvm.ptr<1>,
                             %fault: memref<1xi64>, %out_rows32: i32, %width32: i32,
                             %out_stride32: i32, %source_stride32: i32, %slab_packs32: i32,
                             %batch32: i32, %passes32: i32)
      workgroup(%hot_sums: !hot_sums)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c32 = arith.constant 32 : index
    %none = arith.constant -1 : index
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %pack_bytes = arith.constant 16 : i32
    %stage_packs = arith.constant 512 : i32
    %patience = arith.constant 10000000 : i32
    %evict_first = arith.constant 0x12F0000000000000 : i64  // What `createpolicy` makes of it.
    %stage = llvm.mlir.addressof @stage : !llvm.ptr<3>
    %landed = llvm.mlir.addressof @landed : !llvm.ptr<3>
    // Sizes come as i32, so that LLVM knows it can work them in 32 bits.
    %out_rows = arith.index_castui %out_rows32 : i32 to index
    %width = arith.index_castui %width32 : i32 to index
    %out_stride = arith.index_castui %out_stride32 : i32 to index
    %source_stride = arith.index_castui %source_stride32 : i32 to index
    %slab_packs = arith.index_castui %slab_packs32 : i32 to index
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
    %pass_for_hot = arith.remui %thread, %passes : index
    %slots = arith.divui %stage_packs, %slab_packs32 : i32

    %is_leader = arith.cmpi eq, %thread, %c0 : index
    scf.if %is_leader {
      nvvm.mbarrier.init %landed, %one : !llvm.ptr<3>, i32
      nvvm.fence.mbarrier.init
    }
    gpu.barrier
    %hot = func.call @find_hot_row(%indices, %out_rows) : (memref<?x!index>, index) -> index
    %has_hot = arith.cmpi ne, %hot, %none : index

    // Carried: the slab that the sums are for, how many of its packs to flush, and the phase.
    %last_start, %last_packs, %last_phase = "clc.persistent_loop"(%none, %c0, %zero) ({
    ^bb0(%x: index, %y: index, %z: index, %summed_start: index, %summed_packs: index,
         %first_phase: i32):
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
      %slab_start32 = arith.muli %slab, %slab_packs32 : i32
      %slab_start = arith.index_castui %slab_start32 : i32 to index
      %rest = arith.subi %width, %slab_start : index
      %packs = arith.minui %slab_packs, %rest : index
      %packs32 = arith.index_castui %packs : index to i32
      %bytes = arith.muli %packs32, %pack_bytes : i32

      %is_new_slab = arith.cmpi ne, %slab_start, %summed_start : index
      scf.if %is_new_slab {
        %to = func.call @pack_at(%out, %out_stride, %hot, %summed_start)
            : (!llvm.ptr<1>, index, index, index) -> !llvm.ptr<1>
        func.call @flush(%hot_sums, %to, %summed_packs) : (!hot_sums, !llvm.ptr<1>, index) -> ()
      }

      %batch_start32 = arith.muli %own_batch, %batch32 : i32
      %batch_start = arith.index_castui %batch_start32 : i32 to index
      %position = arith.addi %batch_start, %thread : index
      %is_in_batch = arith.cmpi ult, %thread, %batch : index
      %exists = arith.cmpi ult, %position, %count : index
      %has_index = arith.andi %is_in_batch, %exists : i1
      %row = scf.if %has_index -> index {
        %stored = memref.load %indices[%position] : memref<?x!index>
        %wide = arith.index_cast %stored : !index to index
        %is_outside = arith.cmpi uge, %wide, %out_rows : index
        scf.if %is_outside {
          %following = arith.addi %position, %c1 : index
          %mark = arith.index_castui %following : index to i64
          %old = memref.atomic_rmw maxs %mark, %fault[%c0] : (i64, memref<1xi64>) -> i64
        }
        scf.yield %wide : index
      } else {
        scf.yield %none : index
      }
      %is_valid = arith.cmpi ult, %row, %out_rows : index
      %is_hot = arith.cmpi eq, %row, %hot : index
      %is_not_hot = arith.cmpi ne, %row, %hot : index
      %pass_start = arith.muli %pass, %rows_per_pass : index
      %within = arith.subi %row, %pass_start : index
      %is_in_range = arith.cmpi ult, %within, %rows_per_pass : index
      %is_turn = arith.cmpi eq, %pass, %pass_for_hot : index
      %belongs = arith.select %is_hot, %is_turn, %is_in_range : i1
      %is_taken = arith.andi %is_valid, %belongs : i1
      %is_summed = arith.andi %is_taken, %is_hot : i1
      %is_sent = arith.andi %is_taken, %is_not_hot : i1

      // The rows line up for the stage's slots, the hot ones first.
      %summed, %summed_rank = func.call @tally(%is_summed) : (i1) -> (i32, i32)
      %sent, %sent_rank = func.call @tally(%is_sent) : (i1) -> (i32, i32)
      %entries = arith.addi %summed, %sent : i32
      %behind = arith.addi %summed, %sent_rank : i32
      %entry = arith.select %is_hot, %summed_rank, %behind : i32
      %from = func.call @pack_at(%source, %source_stride, %position, %slab_start)
          : (!llvm.ptr<1>, index, index, index) -> !llvm.ptr<1>
      %to = func.call @pack_at(%out, %out_stride, %row, %slab_start)
          : (!llvm.ptr<1>, index, index, index) -> !llvm.ptr<1>

      %next_phase = scf.for %first = %zero to %entries step %slots
          iter_args(%phase = %first_phase) -> i32 : i32 {
        scf.if %is_leader {
          %left = arith.subi %entries, %first : i32
          %filled = arith.minui %left, %slots : i32
          %expected = arith.muli %filled, %bytes : i32
          nvvm.mbarrier.arrive.expect_tx %landed, %expected : !llvm.ptr<3>, i32
        }
        gpu.barrier
        %slot = arith.subi %entry, %first : i32
        %has_slot = arith.cmpi ult, %slot, %slots : i32
        %slot_start = arith.muli %slot, %slab_packs32 : i32
        %staged = llvm.getelementptr %stage[%slot_start]
            : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, !pack
        %loads = arith.andi %is_taken, %has_slot : i1
        scf.if %loads {
          nvvm.cp.async.bulk.shared.cluster.global %staged, %from, %landed, %bytes
              l2_cache_hint = %evict_first : !llvm.ptr<3>, !llvm.ptr<1>
        }
        nvvm.mbarrier.try_wait.parity %landed, %phase, %patience : !llvm.ptr<3>, i32, i32
        %sends = arith.andi %is_sent, %has_slot : i1
        scf.if %sends {
          "clc.bulk_reduce"(%to, %staged, %bytes) {kind = "add", type = !element}
              : (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()
        }
        "clc.bulk_commit"() : () -> ()

        %hot_left = arith.subi %summed, %first : i32
        %hot_slots = arith.minsi %hot_left, %slots : i32
        %has_hot_slots = arith.cmpi sgt, %hot_slots, %zero : i32
        scf.if %has_hot_slots {
          scf.for %column = %thread to %packs step %c32 {
            %column32 = arith.index_castui %column : index to i32
            %before = memref.load %hot_sums[%column] : !hot_sums
            %after = scf.for %i = %zero to %hot_slots step %one
                iter_args(%so_far = %before) -> !sums : i32 {
              %start = arith.muli %i, %slab_packs32 : i32
              %offset = arith.addi %start, %column32 : i32
              %at = llvm.getelementptr %stage[%offset] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, !pack
              %pack = llvm.load %at : !llvm.ptr<3> -> !pack
              %wide = arith.extf %pack : !pack to !sums
              %more = arith.addf %so_far, %wide : !sums
              scf.yield %more : !sums
            }
            memref.store %after, %hot_sums[%column] : !hot_sums
          }
          // Orders these reads before the copies that will overwrite the slots.
          nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
        }
        "clc.bulk_wait"() {read} : () -> ()
        gpu.barrier
        %flipped = arith.xori %phase, %one : i32
        scf.yield %flipped : i32
      }
      %to_flush = arith.select %has_hot, %packs, %c0 : index
      "clc.yield"(%slab_start, %to_flush, %next_phase) : (index, index, i32) -> ()
    }) {overlap_tiles} : (index, index, i32) -> (index, index, i32)

    %to = func.call @pack_at(%out, %out_stride, %hot, %last_start)
        : (!llvm.ptr<1>, index, index, index) -> !llvm.ptr<1>
    func.call @flush(%hot_sums, %to, %last_packs) : (!hot_sums, !llvm.ptr<1>, index) -> ()
    gpu.return
  }
}
