// RUN: clc-opt %s | clc-opt | filecheck %s
// RUN: clc-opt %s --clc-make-persistent --target sm_100a --emit cubin -o %t

gpu.module @kernels {
  memref.global "private" @table : memref<8xindex, #gpu.address_space<workgroup>>

  func.func @twice(%a: index) -> index {
    %b = arith.addi %a, %a : index
    return %b : index
  }

  // CHECK-LABEL: gpu.func @names_symbols
  // CHECK:       func.call @twice
  // CHECK:       }, {
  // CHECK-NEXT:  }) {swizzle
  gpu.func @names_symbols() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      %table = memref.get_global @table : memref<8xindex, #gpu.address_space<workgroup>>
      %v = func.call @twice(%x) : (index) -> index
      memref.store %v, %table[%y] : memref<8xindex, #gpu.address_space<workgroup>>
      "clc.yield"() : () -> ()
    }) {swizzle = 2 : i32} : () -> ()
    gpu.return
  }

  // CHECK-LABEL: gpu.func @names_none
  // CHECK:       "clc.yield"
  // CHECK-NEXT:  }) : () -> ()
  gpu.func @names_none() kernel {
    "clc.persistent_loop"() ({
    ^bb0(%x: index, %y: index, %z: index):
      // Not a symbol: @twice
      "clc.yield"() : () -> ()
    }) : () -> ()
    gpu.return
  }

  gpu.func @ordinary(%out: memref<?xindex>) kernel {
    %x = gpu.block_id x
    %v = func.call @twice(%x) : (index) -> index
    memref.store %v, %out[%x] : memref<?xindex>
    gpu.return
  }
}
