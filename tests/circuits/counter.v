module add(input [3:0] a, b, output [3:0] sum);
  assign sum = a + b;
endmodule

module counter(input clk, reset_n, enable, input [3:0] by, output reg [3:0] count, output zero);
  wire [3:0] next;
  add adder(count, by, next);
  assign zero = count == 0;
  always @(posedge clk or negedge reset_n)
    if (!reset_n) count <= 3;
    else if (enable) count <= next;
endmodule
