// Small designs of many kinds, on which synthesis_policy.py trains. Each module is one design.

module multiplier(input [6:0] a, b, output [13:0] y);
  assign y = a * b;
endmodule

module alu(input [15:0] a, b, input [2:0] op, output reg [15:0] y, output zero);
  always @* case (op)
    0: y = a + b;
    1: y = a - b;
    2: y = a & b;
    3: y = a | b;
    4: y = a ^ b;
    5: y = $signed(a) < $signed(b);
    6: y = a << b[1:0];
    7: y = ~a;
  endcase
  assign zero = y == 0;
endmodule

module count_ones(input [47:0] a, output reg [5:0] y);
  integer i;
  always @* begin
    y = 0;
    for (i = 0; i < 48; i = i + 1) y = y + a[i];
  end
endmodule

module crc(input [15:0] state, input [23:0] data, output reg [15:0] y);
  integer i;
  always @* begin
    y = state;
    for (i = 0; i < 24; i = i + 1) y = (y << 1) ^ (y[15] ^ data[i] ? 16'h1021 : 0);
  end
endmodule

module sorter(input [23:0] a, output reg [23:0] y);
  integer i, j;
  always @* begin
    y = a;
    for (i = 0; i < 3; i = i + 1)
      for (j = 0; j < 3 - i; j = j + 1)
        if (y[6*j +: 6] > y[6*j+6 +: 6]) y[6*j +: 12] = {y[6*j +: 6], y[6*j+6 +: 6]};
  end
endmodule

module to_decimal(input [13:0] a, output reg [19:0] y);
  integer i, j;
  always @* begin
    y = 0;
    for (i = 13; i >= 0; i = i - 1) begin
      for (j = 0; j < 20; j = j + 4) if (y[j +: 4] > 4) y[j +: 4] = y[j +: 4] + 3;
      y = {y, a[i]};
    end
  end
endmodule

module round_robin(input [19:0] requests, last, output [19:0] grant);
  wire [39:0] twice = {requests, requests};
  wire [39:0] first = twice & ~(twice - last);
  assign grant = first[39:20] | first[19:0];
endmodule

module to_float(input [19:0] a, output reg [4:0] exponent, output reg [7:0] mantissa);
  integer i;
  always @* begin
    exponent = 0;
    for (i = 0; i < 20; i = i + 1) if (a[i]) exponent = i;
    mantissa = ({a, 8'b0} >> exponent);
  end
endmodule

module hamming(input [47:1] word, output [47:1] corrected);
  reg [5:0] syndrome;
  integer i;
  always @* begin
    syndrome = 0;
    for (i = 1; i < 48; i = i + 1) if (word[i]) syndrome = syndrome ^ i;
  end
  assign corrected = word ^ ((48'b1 << syndrome) >> 1);
endmodule

module timer(
  input [15:0] count, period, data, input [2:0] address, input write, run, down,
  output [15:0] next_count, next_period, read, output alarm
);
  assign alarm = run && count == (down ? 0 : period);
  assign next_period = write && address == 1 ? data : period;
  assign next_count = write && address == 2 ? data
    : alarm ? (down ? period : 0) : !run ? count : down ? count - 1 : count + 1;
  assign read = address == 1 ? period : address == 2 ? count : address == 5 ? {alarm, down, run} : 0;
endmodule
