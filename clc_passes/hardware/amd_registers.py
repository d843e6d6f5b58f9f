"""The numbers by which AMD's instructions name the registers and messages of `Target.placement`."""

REGISTER_NUMBERS = {"HW_ID": 4, "XCC_ID": 20, "HW_ID1": 23}
MESSAGE_NUMBERS = {"GET_SE_AID_ID": 135}
