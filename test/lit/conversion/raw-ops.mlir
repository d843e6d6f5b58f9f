// RUN: clc-opt %s --nvvm-attach-target='chip=sm_100a' --clc-lower-helpers | filecheck %s
// RUN: clc-opt %s --target sm_100a --emit cubin -o %t

gpu.module @kernels {
  // CHECK-LABEL: llvm.func @raw
  // CHECK-SAME:  %[[SLOT:[a-z0-9]*]]: !llvm.ptr<3>, %[[BARRIER:[a-z0-9]*]]: !llvm.ptr<3>
  // CHECK:       nvvm.clusterlaunchcontrol.try.cancel %[[SLOT]], %[[BARRIER]]
  // CHECK:       nvvm.clusterlaunchcontrol.try.cancel multicast, %[[SLOT]], %[[BARRIER]]
  // CHECK:       %[[RESPONSE:.*]] = llvm.load %[[SLOT]] {alignment = 16 : i64} : !llvm.ptr<3> -> i128
  // CHECK:       query = is_canceled, %[[RESPONSE]]
  // CHECK:       query = get_first_cta_id_y
  llvm.func @raw(%slot: !llvm.ptr<3>, %barrier: !llvm.ptr<3>, %out: !llvm.ptr<1>)
      attributes {nvvm.kernel} {
    "clc.try_cancel"(%slot, %barrier) : (!llvm.ptr<3>, !llvm.ptr<3>) -> ()
    "clc.try_cancel"(%slot, %barrier) {multicast} : (!llvm.ptr<3>, !llvm.ptr<3>) -> ()
    %response = "clc.load_result"(%slot) : (!llvm.ptr<3>) -> i128
    %won = "clc.is_canceled"(%response) : (i128) -> i1
    scf.if %won {
      %y = "clc.first_cta_id"(%response) {dim = 1 : i32} : (i128) -> i32
      llvm.store %y, %out : i32, !llvm.ptr<1>
    }
    llvm.return
  }
}
