"""The power management controller (SMU, MP1): its message mailbox."""

from collections.abc import Callable
from enum import IntEnum

from tools.gpu_model.bits import DWORD_SIZE, UINT32_MAX, BitField, join_dwords
from tools.gpu_model.eeprom import REQUEST_SIZE, EepromBus
from tools.gpu_model.mca import BankQueue
from tools.gpu_model.memory import GpuMemory
from tools.gpu_model.registers import MP_SEGMENT_0, RegisterFile
from tools.gpu_model.rings.sdma import CopyEngines
from tools.gpu_model.state import AccessCounter, Board
from tools.gpu_model.tables.metrics import DPM_LEVELS_MHZ, MIN_GFX_CLOCK_MHZ, build_metrics_tables

# mp_13_0_6_offset.h
MP1_SMN_C2PMSG_0 = MP_SEGMENT_0 + 0x240
C2PMSG_66_MESSAGE = MP1_SMN_C2PMSG_0 + 66
C2PMSG_82_ARGUMENT = MP1_SMN_C2PMSG_0 + 82
C2PMSG_90_RESPONSE = MP1_SMN_C2PMSG_0 + 90
# The kernel gives these as SMN byte addresses.
MP1_FIRMWARE_FLAGS = 0x3B10028 // DWORD_SIZE
MP1_PUB_SCRATCH0 = 0x3B10090 // DWORD_SIZE

INTERRUPTS_ENABLED = 1
DRIVER_IF_VERSION = 0x08042024
# Features 0 to 29 of FEATURE_LIST_e. With FEATURE_XGMI_PER_LINK_PWR_DOWN (40), Linux 7.3 does not bind.
ENABLED_FEATURES = (1 << 30) - 1
THROTTLE_LIMIT_CELSIUS = 100
CRITICAL_LIMIT_CELSIUS = 110
RESET_MODE = BitField(0, 8)
SMU_RESET_MODE_1 = 1


class Response(IntEnum):
    """The values of C2PMSG_90_RESPONSE."""

    NONE = 0
    OK = 1
    FAILED = 0xFF
    ALL_ONES = UINT32_MAX


class Message(IntEnum):
    """`PPSMC_MSG_*` of smu_v13_0_6_ppsmc.h. The other messages succeed with the result 0."""

    TestMessage = 0x01
    GetSmuVersion = 0x02
    GfxDriverReset = 0x03
    GetDriverIfVersion = 0x04
    RequestI2cTransaction = 0x07
    GetMetricsVersion = 0x08
    GetMetricsTable = 0x09
    GetEnabledSmuFeaturesLow = 0x0B
    SetDriverDramAddrHigh = 0x0D
    SetDriverDramAddrLow = 0x0E
    GetMinDpmFreq = 0x15
    GetMaxDpmFreq = 0x16
    GetDpmFreqByIndex = 0x17
    GetPptLimit = 0x19
    GetMinGfxDpmFreq = 0x32
    GetMaxGfxDpmFreq = 0x33
    ReadThrottlerLimit = 0x35
    QueryValidMcaCount = 0x36
    McaBankDumpDW = 0x37
    GetCTFLimit = 0x38
    QueryValidMcaCeCount = 0x3A
    McaBankCeDumpDW = 0x3B
    ResetSDMA = 0x4D
    GetStaticMetricsTable = 0x59


class Smu:
    """`reset_gpu` is called for each reset that the driver requests, with whether it is of the whole chip."""

    def __init__(
        self,
        board: Board,
        registers: RegisterFile,
        memory: GpuMemory,
        copy_engines: CopyEngines,
        counter: AccessCounter,
        reset_gpu: Callable[[bool], None],
    ) -> None:
        self._registers = registers
        self._memory = memory
        self._copy_engines = copy_engines
        self._counter = counter
        self._reset_gpu = reset_gpu
        self._chip = chip = board.chip
        self._eeproms = EepromBus(board)
        self._metrics = build_metrics_tables(board)
        self._response = Response.OK
        self._table_address_low = self._table_address_high = 0
        self.uncorrectable_banks = BankQueue()
        # Deferred errors are in this queue too.
        self.correctable_banks = BankQueue()
        self._constant_results: dict[int, int] = {
            Message.GetSmuVersion: chip.smu_firmware_version,
            Message.GetDriverIfVersion: DRIVER_IF_VERSION,
            Message.GetMetricsVersion: self._metrics.version,
            Message.GetEnabledSmuFeaturesLow: ENABLED_FEATURES,
            Message.GetMinDpmFreq: DPM_LEVELS_MHZ[0],
            Message.GetMaxDpmFreq: DPM_LEVELS_MHZ[-1],
            # The driver only asks this for the highest index.
            Message.GetDpmFreqByIndex: len(DPM_LEVELS_MHZ) - 1,
            Message.GetPptLimit: chip.power_limit_watts,
            Message.GetMinGfxDpmFreq: MIN_GFX_CLOCK_MHZ,
            Message.GetMaxGfxDpmFreq: chip.max_gfx_clock_mhz,
            Message.ReadThrottlerLimit: THROTTLE_LIMIT_CELSIUS,
            Message.GetCTFLimit: CRITICAL_LIMIT_CELSIUS,
        }
        registers.add_write_handler(C2PMSG_66_MESSAGE, self._receive_message)

    def reset(self) -> None:
        self._table_address_low = self._table_address_high = 0
        self._registers[C2PMSG_90_RESPONSE] = Response.OK
        self._registers[MP1_FIRMWARE_FLAGS] = INTERRUPTS_ENABLED
        self._registers[MP1_PUB_SCRATCH0] = self._chip.smu_firmware_version

    def set_response(self, response: Response) -> None:
        """Give `response` to all later messages. Only with `Response.OK` are they run."""
        self._response = response
        if response != Response.NONE:
            # The driver sends no message while the previous one is unanswered.
            self._registers[C2PMSG_90_RESPONSE] = Response.OK

    def _receive_message(self, message: int) -> None:
        self._counter.counts.smu_messages += 1
        response = self._response
        if response == Response.OK and message == Message.ResetSDMA and self._copy_engines.is_hung:
            # After a success, Linux 7.3 would fail its ring test and skip the ring's fences in the GPU reset,
            # which deadlocks if the ring has no free fence slot.
            response = Response.FAILED
        if response == Response.OK:
            result = self._run_message(message, self._registers[C2PMSG_82_ARGUMENT])
            self._registers[C2PMSG_82_ARGUMENT] = result
        self._registers[C2PMSG_90_RESPONSE] = response

    def _run_message(self, message: int, argument: int) -> int:
        table_address = join_dwords(self._table_address_low, self._table_address_high)
        match message:
            case Message.TestMessage:
                return (argument + 1) & UINT32_MAX
            case Message.GfxDriverReset:
                self._reset_gpu(RESET_MODE.decode(argument) == SMU_RESET_MODE_1)
            case Message.SetDriverDramAddrHigh:
                self._table_address_high = argument
            case Message.SetDriverDramAddrLow:
                self._table_address_low = argument
            case Message.GetMetricsTable:
                self._memory.write(table_address, self._metrics.dynamic_table)
            case Message.GetStaticMetricsTable:
                self._memory.write(table_address, self._metrics.static_table)
            case Message.RequestI2cTransaction:
                request = self._memory.read(table_address, REQUEST_SIZE)
                self._memory.write(table_address, self._eeproms.run_request(request))
            case Message.QueryValidMcaCount:
                return self.uncorrectable_banks.latch_banks()
            case Message.McaBankDumpDW:
                return self.uncorrectable_banks.read_dword(argument)
            case Message.QueryValidMcaCeCount:
                return self.correctable_banks.latch_banks()
            case Message.McaBankCeDumpDW:
                return self.correctable_banks.read_dword(argument)
        return self._constant_results.get(message, 0)
