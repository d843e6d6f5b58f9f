// The helpers that every chip has, as far as an object file.

// RUN: clc-opt %s --target sm_75 --emit cubin -o %t.cubin
// RUN: clc-opt %s --target sm_75 --emit ptx | filecheck %s --check-prefixes=PTX,SM75
// RUN: clc-opt %s --target sm_90 --emit cubin -o %t.cubin
// RUN: clc-opt %s --target sm_90 --emit ptx | filecheck %s --check-prefixes=PTX,SM90
// RUN: clc-opt %s --target sm_100a --emit cubin -o %t.cubin
// RUN: clc-opt %s --target sm_120 --emit cubin -o %t.cubin

gpu.module @kernels {
  // PTX-LABEL: .entry clock_and_place
  // PTX:       %globaltimer
  // PTX:       %smid
  // PTX:       %globaltimer
  // PTX:       %smid
  gpu.func @clock_and_place(%times: memref<1xi64>, %places: memref<1xi32>) kernel {
    %c0 = arith.constant 0 : index
    %start = "clc.realtime"() : () -> i64
    %first = "clc.sm_id"() : () -> i32
    %end = "clc.realtime"() : () -> i64
    %second = "clc.sm_id"() : () -> i32
    %elapsed = arith.subi %end, %start : i64
    %moved = arith.xori %first, %second : i32
    memref.store %elapsed, %times[%c0] : memref<1xi64>
    memref.store %moved, %places[%c0] : memref<1xi32>
    gpu.return
  }

  // PTX-LABEL: .entry address
  // PTX:       cvta.to.shared.u64
  gpu.func @address(%pointers: !llvm.ptr<1>) kernel {
    %generic = llvm.load %pointers : !llvm.ptr<1> -> !llvm.ptr
    %address = "clc.cvta_shared"(%generic) : (!llvm.ptr) -> i64
    llvm.store %address, %pointers : i64, !llvm.ptr<1>
    gpu.return
  }

  // PTX-LABEL: .entry known_size
  // PTX-NOT:   %ntid
  // PTX:       st.global.b32 [{{.*}}], 130;
  // PTX:       st.global.b32 [{{.*}}], 5;
  gpu.func @known_size(%threads: !llvm.ptr<1>, %warps: !llvm.ptr<1>) kernel
      attributes {known_block_size = array<i32: 65, 2, 1>} {
    %0 = "clc.num_threads"() : () -> i32
    %1 = "clc.num_warps"() : () -> i32
    llvm.store %0, %threads : i32, !llvm.ptr<1>
    llvm.store %1, %warps : i32, !llvm.ptr<1>
    gpu.return
  }

  // PTX-LABEL: .entry any_size
  // PTX:       %ntid.x
  // PTX:       %ntid.y
  // PTX:       %ntid.z
  gpu.func @any_size(%warps: !llvm.ptr<1>) kernel {
    %0 = "clc.num_warps"() : () -> i32
    llvm.store %0, %warps : i32, !llvm.ptr<1>
    gpu.return
  }

  // PTX-LABEL:    .entry add_f16
  // PTX:          red.global.add.noftz.f16x2
  // SM90:         red.global.add.noftz.v4.f16x2
  // SM75-COUNT-4: red.global.add.noftz.f16x2
  gpu.func @add_f16(%to: !llvm.ptr<1>, %pair: vector<2xf16>, %eight: vector<8xf16>) kernel {
    "clc.packed_atomic_add"(%to, %pair) : (!llvm.ptr<1>, vector<2xf16>) -> ()
    "clc.packed_atomic_add"(%to, %eight) : (!llvm.ptr<1>, vector<8xf16>) -> ()
    gpu.return
  }

  // PTX-LABEL:    .entry add_bf16
  // SM90:         red.global.add.noftz.bf16x2
  // SM90:         red.global.add.noftz.v2.bf16x2
  // SM75-COUNT-3: atom.relaxed.gpu.global.cas.b32
  gpu.func @add_bf16(%to: !llvm.ptr<1>, %pair: vector<2xbf16>, %four: vector<4xbf16>) kernel {
    "clc.packed_atomic_add"(%to, %pair) : (!llvm.ptr<1>, vector<2xbf16>) -> ()
    "clc.packed_atomic_add"(%to, %four) : (!llvm.ptr<1>, vector<4xbf16>) -> ()
    gpu.return
  }

  // PTX-LABEL:    .entry add_f32
  // SM90:         red.global.add.v2.f32
  // SM90:         red.global.add.v4.f32
  // SM75-COUNT-6: red.global.add.f32
  gpu.func @add_f32(%to: !llvm.ptr<1>, %pair: vector<2xf32>, %four: vector<4xf32>) kernel {
    "clc.packed_atomic_add"(%to, %pair) : (!llvm.ptr<1>, vector<2xf32>) -> ()
    "clc.packed_atomic_add"(%to, %four) : (!llvm.ptr<1>, vector<4xf32>) -> ()
    gpu.return
  }
}
